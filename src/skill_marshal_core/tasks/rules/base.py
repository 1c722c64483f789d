"""The base of the batched rules, which compute robosuite's features, reward and success for the fast engines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from skill_marshal_core.arrays import Array, constant, namespace
from skill_marshal_core.tasks import geometry
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.rules.sources import Sources

FINGER_PADS = ("gripper0_right_finger1_pad_collision", "gripper0_right_finger2_pad_collision")


class State(NamedTuple):
    """MuJoCo's arrays after a control step's last substep, with a leading batch axis.

    Poses and contacts are one substep older than `qpos`, as they are when robosuite reads them.
    """

    qpos: Array
    qvel: Array
    qacc: Array
    xpos: Array
    xquat: Array
    site_xpos: Array
    sensordata: Array


@dataclass(frozen=True)
class Index:
    """Where named things lie in a `State`.

    Attributes:
        joints: The position in `qpos` of each hinge or slide joint. Robots come first in a model,
            so it is also the position in `qvel`.
        site_frames: Each site's body, and its quaternion in that body (x, y, z, w).
        touches: The position in `sensordata` of the count of contacts between a geom and a body.
        parked_height: The height of the highest parked object after each control step, in metres.
        sources: Those of a matched task's features.
    """

    bodies: dict[str, int]
    sites: dict[str, int]
    joints: dict[str, int]
    site_frames: dict[str, tuple[int, tuple[float, ...]]]
    touches: dict[tuple[str, str], int]
    parked_height: tuple[float, ...]
    sources: Sources = field(default_factory=dict)


class Reading(NamedTuple):
    """A task's own features by name, each (n, size), with reward (n,) and success (n,)."""

    features: dict[str, Array]
    reward: Array
    success: Array


class Rules(ABC):
    """Computes features, reward and success for one batch. It remembers the step before, so `start` each batch.

    Attributes:
        task: The shipped task that lists this environment's features.
        robots: The robots that these rules were written for.
        objects: The objects that a gripper may hold, by robosuite's name.
        parked: The objects that the task moves out of reach, and that the fast engines leave out.
        extra_touches: Further (geom, body) pairs whose contact the rules read.
        all_sites: They may read any site, and not only those of grips and handles.
    """

    task: ClassVar[str]
    robots: ClassVar[tuple[str, ...]] = ("Panda",)
    objects: ClassVar[tuple[str, ...]] = ()
    parked: ClassVar[tuple[str, ...]] = ()
    extra_touches: ClassVar[tuple[tuple[str, str], ...]] = ()
    all_sites: ClassVar[bool] = False

    def __init__(self, index: Index, layout: Layout) -> None:
        self.index = index
        self._layout = layout
        self.step: int | np.ndarray = 0

    @classmethod
    def touches(cls) -> list[tuple[str, str]]:
        """Every (geom, body) pair that needs a contact sensor."""
        return [(pad, f"{name}_main") for name in cls.objects for pad in FINGER_PADS] + list(cls.extra_touches)

    def start(self) -> None:
        """Makes the next `read` the one of a reset."""
        self.step = 0

    def resume(self, state: State, steps: np.ndarray) -> None:
        """Goes on as if `state` had just been read, after each episode's number of `steps`."""
        self.step = steps + 1
        self.remember(lambda body: self.pose(state, body))

    def remember(self, pose: Callable[[str], tuple[Array, Array]]) -> None:  # noqa: B027
        """Replaces what is remembered of the step before. `pose` gives a body's position and quaternion then."""

    def read(self, state: State) -> tuple[Array, Array, Array]:
        """Features (n, width), reward (n,) and success (n,). Call it once for each control step."""
        xp = namespace(state.qpos)
        named: dict[str, Array] = {}
        for robot in range(len(self.robots)):
            own = self._proprioception(state, robot)
            named.update(own)
            named[f"robot{robot}_proprio-state"] = xp.concatenate(list(own.values()), axis=1)
        reading = self.judge(state, named)
        named["object-state"] = xp.concatenate(list(reading.features.values()), axis=1)
        named.update(reading.features)
        self.step = self.step + 1
        return self._layout.join(named), reading.reward, reading.success

    @abstractmethod
    def judge(self, state: State, robot: dict[str, Array]) -> Reading:
        """Computes the task's own part of a reading, with features in robosuite's order."""

    def pose(self, state: State, body: str) -> tuple[Array, Array]:
        """A body's position (n, 3) and quaternion (n, 4)."""
        number = self.index.bodies[body]
        return state.xpos[:, number], geometry.from_mujoco(state.xquat[:, number])

    def touching(self, state: State, geom: str, body: str) -> Array:
        return state.sensordata[:, self.index.touches[geom, body]] > 0

    def grasping(self, state: State, name: str) -> Array:
        """Whether both finger pads touch an object."""
        left, right = (self.touching(state, pad, f"{name}_main") for pad in FINGER_PADS)
        return left & right

    def _proprioception(self, state: State, robot: int) -> dict[str, Array]:
        xp, index = namespace(state.qpos), self.index
        first = index.joints[f"robot{robot}_joint1"]
        arm = slice(first, first + 7)
        site = f"gripper{robot}_right_grip_site"
        body, offset = index.site_frames[site]
        site_quat = geometry.multiply(geometry.from_mujoco(state.xquat[:, body]), constant(offset, state.qpos))
        own = {
            "joint_pos": state.qpos[:, arm],
            "joint_pos_cos": xp.cos(state.qpos[:, arm]),
            "joint_pos_sin": xp.sin(state.qpos[:, arm]),
            "joint_vel": state.qvel[:, arm],
            "joint_acc": state.qacc[:, arm],
            "eef_pos": state.site_xpos[:, index.sites[site]],
            "eef_quat": self.pose(state, f"robot{robot}_right_hand")[1],
            "eef_quat_site": geometry.positive(site_quat),
        }
        finger = index.joints.get(f"gripper{robot}_right_finger_joint1")
        if finger is not None:
            own["gripper_qpos"] = state.qpos[:, finger : finger + 2]
            own["gripper_qvel"] = state.qvel[:, finger : finger + 2]
        return {f"robot{robot}_{name}": value for name, value in own.items()}


def nearness(distance: Array, sharpness: float = 10.0) -> Array:
    """robosuite's shaping term: 1 at no distance, falling to 0."""
    return 1 - namespace(distance).tanh(sharpness * distance)
