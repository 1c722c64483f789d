"""What robosuite's PickPlace and NutAssembly share: carry objects to targets and let go."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from skill_marshal_core.arrays import Array, as_float, constant, namespace
from skill_marshal_core.tasks import geometry
from skill_marshal_core.tasks.rules.base import FINGER_PADS, Reading, Rules, State, nearness

REACH, GRASP, LIFT, HOVER = 0.1, 0.35, 0.5, 0.7
"""The most reward that each stage gives."""


class Transport(Rules):
    """The rules of a task that carries objects to targets. Arrays here are (n, objects, ...).

    Attributes:
        targets: Each object's target (x, y), in metres.
        lift_height: The height at which the reward for lifting stops rising.
    """

    targets: ClassVar[tuple[tuple[float, float], ...]]
    lift_height: ClassVar[float]
    _before: tuple[Array, Array]

    @abstractmethod
    def arrived(self, offsets: Array, heights: Array) -> Array:
        """Whether each object is in place, given its offset (x, y) from its target."""

    def hover_base(self, offsets: Array, lift: Array) -> Array:
        """The reward that the hover term of each object adds to."""
        return lift

    def handles(self, state: State, positions: Array) -> Array:
        """The points that the gripper is rewarded for reaching."""
        return positions

    def judge(self, state: State, robot: dict[str, Array]) -> Reading:
        xp, hand = namespace(state.qpos), robot["robot0_eef_pos"][:, None]
        bodies = constant([self.index.bodies[f"{name}_main"] for name in self.objects], hand)
        positions, quaternions = state.xpos[:, bodies], geometry.from_mujoco(state.xquat[:, bodies])
        targets = constant([value for target in self.targets for value in target], hand).reshape(-1, 2)
        offsets, heights = positions[..., :2] - targets, positions[..., 2]
        placed = self.arrived(offsets, heights) & (nearness(geometry.norm(positions - hand)) < 0.6)

        def best_of_the_rest(values: Array) -> Array:
            return xp.amax(xp.where(placed, 0.0, values), axis=1)

        reach = REACH * best_of_the_rest(nearness(geometry.norm(self.handles(state, positions) - hand)))
        left, right = ((self._touched(state, pad) & ~placed).any(axis=1) for pad in FINGER_PADS)
        shortfall = xp.clip(self.lift_height - xp.clip(heights, self._parked_height(), None), 0.0, None)
        lift = xp.where(left & right, GRASP + (LIFT - GRASP) * best_of_the_rest(nearness(shortfall, 15.0)), 0.0)
        hover = self.hover_base(offsets, lift[:, None]) + (HOVER - LIFT) * nearness(geometry.norm(offsets))
        reward = as_float(placed, hand).sum(axis=1) + xp.maximum(reach, best_of_the_rest(hover))
        features = self._features(positions, quaternions, hand, robot["robot0_eef_quat"][:, None])
        return Reading(features, reward / len(self.objects), placed.all(axis=1))

    def remember(self, pose: Callable[[str], tuple[Array, Array]]) -> None:
        positions, quaternions = zip(*(pose(f"{name}_main") for name in self.objects), strict=True)
        xp = namespace(positions[0])
        self._before = xp.stack(positions, axis=1), xp.stack(quaternions, axis=1)

    def _touched(self, state: State, pad: str) -> Array:
        sensors = [self.index.touches[pad, f"{name}_main"] for name in self.objects]
        return state.sensordata[:, constant(sensors, state.qpos)] > 0

    def _parked_height(self) -> float | np.ndarray:
        """The height of the highest parked object at this step.

        robosuite counts a parked object as lifted while it falls from its parking place.
        """
        heights = np.take(self.index.parked_height or (0.0,), self.step, mode="clip")
        return heights[:, None] if isinstance(heights, np.ndarray) else float(heights)

    def _features(self, positions: Array, quaternions: Array, hand: Array, hand_quat: Array) -> dict[str, Array]:
        """The objects' features, by robosuite's names.

        robosuite's poses in the hand's frame use the object's pose of the step before, and start at zero.
        """
        xp = namespace(positions)
        if not np.any(self.step):
            local_pos, local_quat = xp.zeros_like(positions), xp.zeros_like(quaternions)
        else:
            inverse = geometry.conjugate(hand_quat)
            local_pos = geometry.rotate(inverse, self._before[0] - hand)
            local_quat = geometry.positive(geometry.multiply(inverse, self._before[1]))
        self._before = positions, quaternions
        features = {}
        for number, name in enumerate(self.objects):
            features[f"{name}_to_robot0_eef_pos"] = local_pos[:, number]
            features[f"{name}_to_robot0_eef_quat"] = local_quat[:, number]
            features[f"{name}_pos"] = positions[:, number]
            features[f"{name}_quat"] = quaternions[:, number]
        return features
