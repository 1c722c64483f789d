"""Says which tasks have a scene, and caches scenes so that a later start needs no robosuite."""

from __future__ import annotations

import logging
import threading
import zipfile
import zlib
from pathlib import Path

import mujoco

from skill_marshal_core.files import cache_folder, write_file
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.scene.scene import Scene
from skill_marshal_core.sim.versions import installed_version, source_digest
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task, load_task

_LOG = logging.getLogger("skill_marshal.sim")
_LOCK = threading.Lock()
_LOADED: dict[str, Scene] = {}
_SOURCES = ("sim/scene", "sim/stock/compat.py", "sim/stock/environment.py", "sim/seeding.py", "tasks/rules")


def unsupported(task: Task) -> str | None:
    """Why `task` has no scene and batched rules, or None if it has. `warp` needs them; `native` gains by them."""
    rules, control = RULES.get(task.environment), task.controller
    if rules is None:
        return f"there are no batched rules for {task.environment}, only for {', '.join(RULES)}"
    if task.robots != rules.robots:
        return f"the batched rules run {task.environment} with {' and '.join(rules.robots)} only"
    if control.type != "OSC_POSE" or control.options or control.composite or control.composite_options:
        return "the batched rules have the plain OSC_POSE controller only"
    if extras := [*task.options, *task.modules]:
        return f"the batched rules do not model options or modules ({', '.join(extras)})"
    reference = load_task(rules.task)
    if task.rate != reference.rate:
        return f"the batched rules run at {reference.rate} control steps a second only"
    if not task.features.items() <= reference.features.items() or task.action_size != reference.action_size:
        return f"its features or action size are not those of {task.environment}"
    return None


def scene_key(task: Task) -> str:
    """A short hash that is equal for two tasks that share a scene."""
    return digest_of([task.environment, task.dynamics.model_dump()])[:16]


def scene_path(task: Task) -> Path:
    made_by = digest_of([source_digest(*_SOURCES), mujoco.__version__, installed_version("robosuite")])[:16]
    return cache_folder() / "scenes" / f"{task.environment}-{scene_key(task)}-{made_by}.npz"


def load_scene(task: Task) -> Scene:
    """The scene of a supported task, from memory, from the cache, or built by robosuite."""
    key = scene_key(task)
    with _LOCK:
        if key not in _LOADED:
            _LOADED[key] = _read_or_export(task)
        return _LOADED[key]


def _read_or_export(task: Task) -> Scene:
    path = scene_path(task)
    try:
        return Scene.from_bytes(path.read_bytes())
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error):
        _LOG.info("building the %s scene, once", task.environment)
    from skill_marshal_core.sim.scene.export import export_scene

    content = export_scene(task).to_bytes()
    try:
        write_file(path, content)
    except OSError as error:
        _LOG.warning("cannot cache the scene, so the next start builds it again: %s", error)
    return Scene.from_bytes(content)
