"""robosuite's own model of a batched task, with all that the batch's model leaves out."""

from __future__ import annotations

import contextlib
import functools
import io
import threading
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skill_marshal_core.files import cache_folder, write_file
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.cameras.view import Assets, options_of
from skill_marshal_core.sim.hosted.stage import editable_arrays
from skill_marshal_core.sim.scene.store import scene_path
from skill_marshal_core.sim.stock.environment import ENVIRONMENT_LOCK, build_environment, reset_environment
from skill_marshal_core.sim.versions import source_digest
from skill_marshal_core.tasks.spec import Task


class Look(NamedTuple):
    """The full model as one episode has it.

    Attributes:
        arrays: Those that differ from the model of `assets`.
        extent: The size of the scene, which sets the nearest and the farthest that a camera sees.
        xpos: (bodies, 3) Each body's position after a reset.
        xquat: (bodies, 4) Its orientation.
    """

    assets: Assets
    arrays: dict[str, np.ndarray]
    extent: float
    xpos: np.ndarray
    xquat: np.ndarray


def full_models(task: Task) -> FullModels:
    """The full models of a task, which the threads of a process share."""
    with ENVIRONMENT_LOCK:
        return _full_models(task.model_copy(update={"name": "any", "optics": None}).to_bytes())


@functools.lru_cache(maxsize=4)
def _full_models(stored: bytes) -> FullModels:
    return FullModels(Task.model_validate_json(stored))


class FullModels:
    """Builds each variant when it is first needed. Thread-safe.

    Variants with equal assets share one model. How they differ from the first is cached, since building all of them
    takes as long as several hundred images.
    """

    def __init__(self, task: Task) -> None:
        self._env, self._lock = build_environment(task), threading.Lock()
        self.options = options_of(self._env)
        self._shared: dict[object, Assets] = {}
        self._looks = {0: self._build(0)}
        placed = {name: each.model_dump(exclude={"size"}) for name, each in task.cameras.items()}
        made_by = [scene_path(task).name, source_digest("sim/cameras", "sim/hosted"), self._looks[0].assets.key.hex()]
        self._folder = cache_folder() / "looks" / digest_of([made_by, {n: p for n, p in placed.items() if p}])[:16]

    def look(self, variant: int) -> Look:
        with ENVIRONMENT_LOCK:
            if variant not in self._looks:
                self._looks[variant] = self._read_or_build(variant)
            return self._looks[variant]

    @contextlib.contextmanager
    def showing(self, look: Look) -> Iterator[None]:
        """Gives the model of `look` its arrays, for this thread alone and inside the block."""
        model = look.assets.model
        with self._lock:
            before = {name: getattr(model, name).copy() for name in look.arrays}
            model.stat.extent = look.extent
            try:
                for name, values in look.arrays.items():
                    getattr(model, name)[:] = values
                yield
            finally:
                for name, values in before.items():
                    getattr(model, name)[:] = values

    def _read_or_build(self, variant: int) -> Look:
        path, first = self._folder / f"{variant}.npz", self._looks[0].assets
        with contextlib.suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile), np.load(path) as file:
            arrays = dict(file)
            return Look(first, arrays, float(arrays.pop("extent")), arrays.pop("xpos"), arrays.pop("xquat"))
        look, stream = self._build(variant), io.BytesIO()
        if look.assets is first:
            np.savez(stream, extent=look.extent, xpos=look.xpos, xquat=look.xquat, **look.arrays)
            with contextlib.suppress(OSError):
                write_file(path, stream.getvalue())
        return look

    def _build(self, variant: int) -> Look:
        reset_environment(self._env, variant)
        model, data = self._env.sim.model._model, self._env.sim.data._data
        assets, arrays = Assets(model), editable_arrays(model)
        assets = self._shared.setdefault((assets.key, *(array.shape for array in arrays.values())), assets)
        with self._lock:
            own = {n: a.copy() for n, a in arrays.items() if a.tobytes() != getattr(assets.model, n).tobytes()}
        return Look(assets, own, model.stat.extent, data.xpos.copy(), data.xquat.copy())
