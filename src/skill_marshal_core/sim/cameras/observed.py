"""The cameras of a robosuite environment that steps, on `stock` or hosted."""

from __future__ import annotations

from typing import Any

import numpy as np

from skill_marshal_core.sim.cameras.painter import paint
from skill_marshal_core.sim.cameras.view import Assets, View, options_of
from skill_marshal_core.sim.stock.compat import load_robosuite
from skill_marshal_core.tasks.spec import Task


class ObservedCameras:
    """Takes in each camera's view at the moment when robosuite would render it, and draws it only if asked.

    That moment is not the step's end. At some control rates it is an earlier substep, and Wipe's reward then changes
    colours. So this is an observable, on the same clock as robosuite's own cameras.
    """

    def __init__(self, env: Any, task: Task) -> None:
        self._env, self._cameras, self._optics = env, task.cameras, task.optics
        self._assets: Assets | None = None
        self._views: dict[str, View] = {}
        kinds = load_robosuite().utils.observables
        sensor = kinds.sensor("views")(lambda _: self._take())
        env.add_observable(kinds.Observable("camera_views", sensor, sampling_rate=env.control_freq, active=False))

    def image(self, name: str, seed: int) -> np.ndarray:
        """The image feature `name` of the last observation, in the episode of `seed`."""
        self._views[name].alter(self._optics, seed)
        return paint(self._views[name])

    def _take(self) -> float:
        env, model = self._env, self._env.sim.model._model
        if self._assets is None or self._assets.model is not model:
            self._assets = assets = Assets(model)
            self._views = {
                f"{name}_image": View(assets, name, camera.size, options_of(env))
                for name, camera in self._cameras.items()
            }
        for view in self._views.values():
            view.take(env.sim.data._data)
        return 0.0
