"""robosuite with its own cameras on, which is what our images are compared with, for pixels and for speed."""

from __future__ import annotations

from typing import Any

import numpy as np

from skill_marshal_core.sim.cameras.graphics import backend
from skill_marshal_core.sim.rollout import Frame
from skill_marshal_core.sim.seeding import episode_rng, variant_of
from skill_marshal_core.sim.stock.compat import load_robosuite
from skill_marshal_core.sim.stock.environment import build_environment, load_variant, reseed
from skill_marshal_core.tasks.spec import Task


class PlainWorld:
    """A world of one episode, in which robosuite renders every camera at every step. It measures no force.

    It makes its OpenGL context current on the thread that resets it.
    """

    poll = 1

    def __init__(self, task: Task) -> None:
        # robosuite takes EGL as it is imported, even where there is none.
        load_robosuite().utils.binding_utils._MUJOCO_GL = backend()
        heights, widths = zip(*(camera.size for camera in task.cameras.values()), strict=True)
        sizes = {"camera_names": list(task.cameras), "camera_heights": list(heights), "camera_widths": list(widths)}
        self.env = build_environment(task, has_offscreen_renderer=True, use_camera_obs=True, **sizes)
        self._task, self._variant = task, -1

    def reset(self, seeds: np.ndarray) -> Frame:
        """Starts an episode. The model is rebuilt only if the last one had another variant."""
        (seed,) = seeds
        if variant_of(seed) != self._variant:
            self.close()
            self._variant = variant_of(seed)
            load_variant(self.env, self._variant)
        self.env.sim._render_context_offscreen.gl_ctx.make_current()
        reseed(self.env, episode_rng(seed))
        return self._frame(self.env.reset(), 0.0)

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        return self._frame(*self.env.step(actions[0])[:2])

    def images(self, name: str, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._observation[name][None, ::-1][rows])

    def close(self) -> None:
        """Frees the OpenGL context. Left to the garbage collector, it would delete the meshes of a later one."""
        if context := self.env.sim._render_context_offscreen:
            context.gl_ctx.make_current()
        self.env.sim._render_context_offscreen, self._variant = None, -1

    def _frame(self, observation: dict[str, Any], reward: float) -> Frame:
        self._observation = observation
        features = np.concatenate([np.ravel(observation[name]) for name in self._task.features], dtype=float)
        return Frame(features[None], np.array([reward]), np.array([self.env._check_success()], bool), np.zeros(1))
