"""The newest message of every source, and the features that follow from them.

Times are seconds on a steady clock. Whatever cannot be trusted raises `Fault` when it is read, not when it comes.
"""

from __future__ import annotations

import importlib.util
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from skill_marshal_core.bridge.joints import JointTable, Reading
from skill_marshal_core.bridge.pixels import FrameError
from skill_marshal_core.bridge.poses import Pose
from skill_marshal_core.bridge.profile import CameraSource, Joints, Profile
from skill_marshal_core.errors import Code, MarshalError

if TYPE_CHECKING:
    from skill_marshal_core.bridge.cameras import CameraFeed

STATIC = math.inf
"""The time of a transform that never grows stale."""

_FROZEN_SECONDS = 0.25
"""The least time for which a camera or a moving joint may repeat its values, as a slow one does behind a fast relay."""


class Fault(MarshalError):
    """An error that makes the bridge hold the robot still, or refuse to let it move."""

    def __init__(self, cause: str) -> None:
        super().__init__(Code.WRONG_STATE, cause)


class Link(NamedTuple):
    """A pose as it was received: x, y, z and a quaternion, in the frame `parent`, true at `time`."""

    parent: str
    values: Sequence[float]
    time: float


class _Hop(NamedTuple):
    source: str
    link: Link
    backward: bool = False
    scale: float = 1.0
    tf: bool = True

    def pose(self) -> Pose:
        values = np.array(self.link.values)
        if not np.isfinite(values).all():
            raise Fault(f"{self.source} holds NaN or infinite values")
        if abs((length := np.linalg.norm(values[3:])) - 1) > 0.01:
            raise Fault(f"{self.source} has a quaternion of length {length:.3g}")
        pose = Pose(self.scale * values[:3], values[3:] / length)
        return pose.inverse() if self.backward else pose


def _feed(camera: CameraSource, max_age: float) -> CameraFeed:
    """Only a robot with a camera needs Pillow, so nothing that uses it is imported sooner."""
    if importlib.util.find_spec("PIL") is None:
        raise MarshalError(Code.UNAVAILABLE, "the profile has cameras, which need Pillow: pip install pillow")
    from skill_marshal_core.bridge.cameras import CameraFeed

    return CameraFeed(camera, max_age, camera.max_repeat or max(max_age, _FROZEN_SECONDS))


class Sensors:
    """Keeps the newest joint states, poses, transforms and frames, and checks them when they are read as features.

    Attributes:
        topics: The newest pose on each `PoseStamped` topic.
        tf: The newest transform of each tf frame, to its parent.
        cameras: Each camera's feed, by the name of its image feature.
        refresh: Called before ages are checked or features read, to put in the messages that are waiting.
    """

    def __init__(self, profile: Profile) -> None:
        self.topics: dict[str, Link] = {}
        self.tf: dict[str, Link] = {}
        self.cameras = {f"{name}_image": _feed(each, profile.age_limit(each)) for name, each in profile.cameras.items()}
        self.formulas = profile.formulas()
        self._profile = profile
        self.refresh: Callable[[], None] = lambda: None
        self._joints: dict[str, JointTable] = defaultdict(lambda: JointTable(1 / profile.rate))
        self._near: dict[str, np.ndarray] = {}

    def put_joints(
        self,
        topic: str,
        names: Sequence[str],
        fields: Mapping[str, Sequence[float]],
        time: float,
        stamp: float | None = None,
    ) -> None:
        """Stores the values of a `JointState` message, which were true at `time`, and at `stamp` on the robot's clock.

        Several messages may each bring some of the joints. A field that has no value for each name is skipped.
        """
        self._joints[topic].put(names, fields, time, stamp or time)

    def position(self, name: str) -> float:
        """The position of one of the profile's joints as its driver gives it, with no check of its age."""
        joints = next(each for each in self._profile.joints.values() if name in each.names)
        return self._joint(joints.model_copy(update={"field": "position"}), name).value

    def check_ages(self, now: float) -> None:
        """Raises `Fault` if any source is missing or stale. It is cheap enough for a watchdog."""
        self.refresh()
        profile, times = self._profile, []
        for joints in profile.joints.values():
            limit = profile.age_limit(joints)
            for name in joints.names:
                times.append((f"the joint '{name}' on {joints.topic}", self._joint(joints, name).time, limit))
                if frozen := self._joints[joints.topic].frozen(name, max(limit, _FROZEN_SECONDS)):
                    raise Fault(
                        f"{joints.topic} is stale, though its stamps are new: '{frozen}' has a velocity, "
                        "and its position does not change"
                    )
        for name, source in profile.poses.items():
            times += [(hop.source, hop.link.time, profile.age_limit(source, hop.tf)) for hop in self._route(name)[1]]
        for what, time, limit in times:
            if now - time > limit:
                raise Fault(f"{what} is stale: it is older than {limit:g} s")
        for feed in self.cameras.values():
            if cause := feed.fault(now):
                raise Fault(cause)

    def images(self, now: float, names: Collection[str]) -> dict[str, np.ndarray]:
        """Returns the image features in `names`, each (height, width, 3) in RGB, or raises `Fault`."""
        self.refresh()
        images = {}
        for name in names:
            feed = self.cameras[name]
            if cause := feed.fault(now):
                raise Fault(cause)
            try:
                images[name] = feed.image()
            except FrameError as error:
                raise Fault(f"the frame on {feed.source.topic} cannot be used: {error}") from None
        return images

    def pose(self, name: str) -> Pose:
        """The profile's pose `name` in the simulator's world, with no check of its age."""
        anchor, hops = self._route(name)
        pose = Pose.of(self._profile.frames[anchor])
        for hop in hops:
            pose = pose @ hop.pose()
        return pose @ Pose.of(self._profile.poses[name].offset)

    def read(self, now: float, follow: bool = False) -> dict[str, np.ndarray]:
        """Returns every state feature by name, or raises `Fault`.

        With `follow` each quaternion keeps the sign of the last read, as a simulated one does.
        """
        self.check_ages(now)
        measured = []
        for joints in self._profile.joints.values():
            values = np.array([self._joint(joints, name).value for name in joints.names])
            for name in np.array(joints.names)[~np.isfinite(values)]:
                raise Fault(f"the {joints.field} of the joint '{name}' on {joints.topic} is NaN or infinite")
            measured.append(values * joints.scale + joints.offset)
        for name, source in self._profile.poses.items():
            position, orientation = self.pose(name)
            near = self._near[name] if follow else np.array(source.near)
            self._near[name] = orientation if orientation @ near >= 0 else -orientation
            measured += [position, self._near[name]]
        features = self.formulas.complete(measured)
        for name, values in features.items():
            if not np.isfinite(values).all():
                raise Fault(f"the feature '{name}' holds NaN or infinite values")
        return features

    def _joint(self, joints: Joints, name: str) -> Reading:
        readings = self._joints[joints.topic].readings
        if (joints.field, name) not in readings:
            came = ", ".join(sorted(joint for field, joint in readings if field == joints.field))
            raise Fault(f"no {joints.field} of the joint '{name}' has come on {joints.topic}; it has {came or 'none'}")
        return readings[joints.field, name]

    def _route(self, name: str) -> tuple[str, list[_Hop]]:
        """One of the profile's fixed frames, and the hops from it to a pose's source."""
        source, hops = self._profile.poses[name], []
        if source.topic:
            if (link := self.topics.get(source.topic)) is None:
                raise Fault(f"no pose has come on {source.topic}")
            if link.parent != source.frame:
                raise Fault(f"the pose on {source.topic} is in the frame '{link.parent}', not '{source.frame}'")
            hops.append(_Hop(f"the pose on {source.topic}", link, scale=source.scale, tf=False))
        below = self._ancestors(source.frame)
        routes = []
        for anchor in self._profile.frames:
            above = self._ancestors(anchor)
            if meeting := next((frame for frame in below if frame in above), None):
                up, down = above[: above.index(meeting)], below[: below.index(meeting)]
                routes.append((anchor, [*self._hops(up, True), *self._hops(down[::-1], False), *hops]))
        if not routes:
            raise Fault(f"tf does not connect the frame '{source.frame}' to {' or '.join(self._profile.frames)}")
        return min(routes, key=lambda route: len(route[1]))

    def _hops(self, frames: list[str], backward: bool) -> list[_Hop]:
        return [_Hop(f"the transform of '{frame}'", self.tf[frame], backward) for frame in frames]

    def _ancestors(self, frame: str) -> list[str]:
        """The tf frames from `frame` up to its tree's root."""
        chain = [frame]
        while chain[-1] in self.tf:
            if (parent := self.tf[chain[-1]].parent) in chain:
                raise Fault(f"tf has a loop through the frame '{parent}'")
            chain.append(parent)
        return chain
