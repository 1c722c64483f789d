"""Says which tasks have a scene, and caches scenes so that a later start needs no robosuite."""

from __future__ import annotations

import logging
import threading
import zipfile
import zlib
from pathlib import Path

import mujoco
import numpy as np

from skill_marshal_core.files import cache_folder, write_file
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.modules import allowed_modules
from skill_marshal_core.sim.scene.scene import Scene, UnbatchableError
from skill_marshal_core.sim.versions import installed_version, module_digests, source_digest
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task, load_task

_LOG = logging.getLogger("skill_marshal.sim")
_LOCK = threading.Lock()
_LOADED: dict[str, Scene] = {}
_OBSTACLES: dict[str, str] = {}
_SOURCES = (
    "sim/scene",
    "sim/stock/compat.py",
    "sim/stock/environment.py",
    "sim/stock/dynamics.py",
    "sim/seeding.py",
    "tasks/rules",
)
_MATCHING = ("sim/matched", "sim/stock/posing.py", "sim/hosted")
_CONTROLLERS = ("OSC_POSE", "OSC_POSITION")


def unsupported(task: Task) -> str | None:
    """Why `task` cannot be batched, or None if it can. `warp` needs that; `native` gains by it.

    For a task with a `goal` that the shipped rules do not cover, the first answer takes a trial against robosuite.
    """
    if (cause := why_not_shipped(task)) is None:
        return None
    if not task.goal:
        return f"the task has no 'goal', which a batch needs because {cause}"
    if task.controller.type not in _CONTROLLERS or not task.controller.unit_actions:
        return f"a batch has only {' and '.join(_CONTROLLERS)}, with fixed gains and steps from -1 to 1"
    try:
        sources = load_scene(task).tables.sources
    except UnbatchableError as error:
        return error.message
    sizes = {name: sum(len(each.columns) for each in found) for name, found in sources.items()}
    if unmatched := [f"'{name}'" for name, size in task.features.items() if sizes.get(name) != size]:
        return f"no plain MuJoCo quantity matches the task's {', '.join(unmatched)}"
    return None


def why_not_shipped(task: Task) -> str | None:
    """Why the rules that are written for the shipped tasks do not cover `task`, or None if they do."""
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
    if why_not_shipped(task) is None:
        return digest_of([task.environment, task.dynamics.model_dump()])[:16]
    terms = {"environment", "robots", "options", "controller", "dynamics", "rate", "action_size", "modules"}
    return digest_of([task.model_dump(mode="json", include=terms), allowed_modules() if task.modules else {}])[:16]


def scene_path(task: Task) -> Path:
    made_by = [source_digest(*_SOURCES), mujoco.__version__, installed_version("robosuite")]
    if why_not_shipped(task):
        made_by.append(source_digest(*_MATCHING))
    if task.modules:
        from skill_marshal_core.sim.matched.trial import environment_digest

        # A module's code, what it imports and the files of its models may all change under one name.
        made_by += [environment_digest(_blind(task)), *module_digests().values()]
    return cache_folder() / "scenes" / f"{task.environment}-{scene_key(task)}-{digest_of(made_by)[:16]}.npz"


def load_scene(task: Task) -> Scene:
    """The scene of a supported task, from memory, from the cache, or built by robosuite.

    Raises:
        UnbatchableError: The task can have none.
    """
    key = scene_key(task)
    with _LOCK:
        if key not in _LOADED and key not in _OBSTACLES:
            try:
                _LOADED[key] = _read_or_export(task)
            except UnbatchableError as error:
                _OBSTACLES[key] = error.message
        if key in _OBSTACLES:
            raise UnbatchableError(_OBSTACLES[key])
        return _LOADED[key]


def draw_starts(task: Task, scene: Scene, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each seed's first `qpos` (n, nq), and the poses (n, fixtures, 7) of the bodies that a reset moves."""
    if scene.tables.own_reset:
        from skill_marshal_core.sim.matched.reference import reference_for

        drawn = np.array(list(map(reference_for(task).start, seeds)))
    else:
        drawn = scene.draw(seeds)
    qpos, poses = np.split(drawn, [scene.model.nq], axis=1)
    return np.ascontiguousarray(qpos), poses.reshape(len(seeds), len(scene.tables.placement.fixtures), 7)


def _blind(task: Task) -> Task:
    """`task` without its cameras, which are no part of a scene."""
    return task.model_copy(update={"cameras": {}, "optics": None})


def _read_or_export(task: Task) -> Scene:
    task = _blind(task)
    path = scene_path(task)
    try:
        return Scene.from_bytes(path.read_bytes())
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error):
        _LOG.info("building the %s scene, once", task.environment)
    from skill_marshal_core.sim.matched.trial import match_scene
    from skill_marshal_core.sim.scene.export import export_scene

    content = (match_scene if why_not_shipped(task) else export_scene)(task).to_bytes()
    try:
        write_file(path, content)
    except OSError as error:
        _LOG.warning("cannot cache the scene, so the next start builds it again: %s", error)
    return Scene.from_bytes(content)
