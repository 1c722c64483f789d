"""A robot profile: the YAML file that ties one task's features and actions to one robot's topics."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Literal

import pydantic
from pydantic import Field, PositiveFloat

from skill_marshal_core.bridge.formulas import Formulas
from skill_marshal_core.bridge.pixels import ENCODINGS
from skill_marshal_core.ecm.camera import MAX_CAMERAS, Side
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import Document, ExtendedDocument, Name, is_yaml_path, read_yaml, shipped_names, validate
from skill_marshal_core.tasks.spec import Task


def _unit(values: tuple[float, ...]) -> tuple[float, ...]:
    length = math.hypot(*values)
    if abs(length - 1) > 0.01:
        raise ValueError(f"a quaternion is x, y, z, w with a length of 1, not {length:.3g}")
    return tuple(value / length for value in values)


Vector = tuple[float, float, float]
Quaternion = Annotated[tuple[float, float, float, float], pydantic.AfterValidator(_unit)]
Text = Annotated[str, Field(min_length=1)]

TF_AGE = 0.15
"""The least default age limit of a transform, in seconds. tf usually comes at 15 to 20 Hz, and one may be lost."""
CAMERA_AGE = 0.2
"""The least default age limit of a frame, in seconds. It allows for 15 Hz, one lost frame, and a driver's latency."""


class Placement(Document):
    """A fixed pose in a profile: a position in metres, and a quaternion ordered x, y, z, w."""

    position: Vector = (0.0, 0.0, 0.0)
    orientation: Quaternion = (0.0, 0.0, 0.0, 1.0)


class Joints(Document):
    """One feature from `JointState`: each named joint's `field`, times `scale`, plus `offset`.

    `derived_velocity` is the change of position over the last control period, for a driver that reports no velocity.
    """

    topic: Text = "joint_states"
    names: tuple[Text, ...] = Field(min_length=1)
    field: Literal["position", "velocity", "effort", "derived_velocity"] = "position"
    scale: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0
    max_age: PositiveFloat | None = None

    @pydantic.model_validator(mode="after")
    def _check_sizes(self) -> Joints:
        for key, value in (("scale", self.scale), ("offset", self.offset)):
            if isinstance(value, tuple) and len(value) != len(self.names):
                raise ValueError(f"{key} has {len(value)} values for {len(self.names)} joints")
        return self


class PoseSource(Document):
    """A pose topic or tf frame that gives the features `NAME_pos` and `NAME_quat`, in the simulator's world.

    Attributes:
        frame: With a `topic`, the frame that its `PoseStamped` must be in. With none, the tf frame to follow.
        scale: Metres for each unit of the message's position.
        offset: The wanted point, in the frame that the source reports.
        near: Of `q` and `-q`, the one nearer to this is reported, since a policy tells them apart.
    """

    frame: Text
    topic: Text | None = None
    scale: PositiveFloat = 1.0
    offset: Placement = Placement()
    near: Quaternion = (0.0, 0.0, 0.0, 1.0)
    max_age: PositiveFloat | None = None

    @pydantic.model_validator(mode="after")
    def _check_scale(self) -> PoseSource:
        if self.scale != 1 and self.topic is None:
            raise ValueError("scale needs a topic; tf is always in metres")
        return self


class Crop(Document):
    """A rectangle of a camera's frame, in pixels from its top left corner."""

    top: int = Field(0, ge=0)
    left: int = Field(0, ge=0)
    height: int = Field(ge=1)
    width: int = Field(ge=1)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_list(cls, data: object) -> object:
        if isinstance(data, list):
            raise ValueError("libraries order a list differently, so give its top, left, height and width by name")
        return data


class CameraSource(Document):
    """A camera's topic, which gives the feature `NAME_image`. A frame is cropped, then rotated, then resized.

    Attributes:
        compressed: Whether it carries `CompressedImage` and not `Image`; by default, if it ends in `compressed`.
        encoding: What a raw frame holds, for a driver that says only `8UC3` or is mistaken.
        rotate: Degrees clockwise.
        resize: The height and the width.
        max_repeat: Seconds for which frames with new stamps may have the very same pixels.
    """

    topic: Text
    compressed: bool | None = None
    encoding: str | None = None
    crop: Crop | None = None
    rotate: Literal[0, 90, 180, 270] = 0
    resize: tuple[Side, Side] | None = None
    max_age: PositiveFloat | None = None
    max_repeat: PositiveFloat | None = None

    @pydantic.model_validator(mode="after")
    def _check_encoding(self) -> CameraSource:
        if self.encoding is not None and self.encoding not in ENCODINGS:
            raise ValueError(unknown("encoding", self.encoding, ENCODINGS))
        if self.encoding and self.is_compressed:
            raise ValueError("encoding is for a raw topic; a compressed frame states its own")
        return self

    @property
    def is_compressed(self) -> bool:
        return self.topic.endswith("compressed") if self.compressed is None else self.compressed


class Limits(Document):
    """An arm's limits: a workspace box in its `frame`, in metres, and top speeds in m/s and rad/s."""

    low: Vector
    high: Vector
    speed: PositiveFloat
    turn_rate: PositiveFloat

    @pydantic.model_validator(mode="after")
    def _check_box(self) -> Limits:
        if any(low >= high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError("each value of low must be below that of high")
        return self


class Gripper(Document):
    """A gripper that is driven through an action.

    Attributes:
        open: The joint's position when it is open; `closed` likewise.
        steps: The control steps from one to the other.
        speed: The joint's top speed, for a gripper that takes one.
        joint: The joint's name, by which the bridge can tell whether the gripper obeys.
    """

    action: Text
    open: float
    closed: float
    max_effort: float = Field(ge=0)
    steps: int = Field(10, ge=1)
    speed: PositiveFloat | None = None
    joint: Text | None = None

    def closure(self, position: float) -> float:
        """How far closed the gripper is at `position`, from 0 to 1. One with no stroke is always closed."""
        return (position - self.open) / (self.closed - self.open) if self.closed != self.open else 1.0


class Arm(Document):
    """One arm's command topic, limits and gripper. It takes the next six actions, and a seventh if it has a gripper.

    Attributes:
        pose: The point that the actions move. Commands are for the frame that its source reports.
        frame: The arm's base: the frame of its commands and of its limits.
        scale: The share of the task's `action_scale` that a command asks for, in position and in rotation.
        unitless: For a controller that takes twists from -1 to 1: the m/s and rad/s that 1 stands for.
    """

    pose: str
    frame: Text
    topic: Text
    type: Literal["pose", "twist"]
    scale: tuple[PositiveFloat, PositiveFloat]
    limits: Limits | None = None
    gripper: Gripper | None = None
    unitless: tuple[PositiveFloat, PositiveFloat] | None = None

    @pydantic.model_validator(mode="after")
    def _check_unitless(self) -> Arm:
        if self.unitless and self.type != "twist":
            raise ValueError("unitless is for an arm whose type is twist")
        return self

    @property
    def action_size(self) -> int:
        return 7 if self.gripper else 6


class Profile(ExtendedDocument):
    """Maps one task's features and actions to one robot's topics and frames. See `docs/robot.md`.

    Attributes:
        frames: Where fixed ROS frames lie in the simulator's world.
        features: Formulas on the sources' features, and on those above them.
        max_age: Seconds for which a source's newest message counts; by default 1.5 control periods, or `TF_AGE`.
        deadline: Seconds that the scheduler has for an answer; by default half a control period.
        cameras: By the names that the task has for them.
    """

    optional_keys = ("cameras",)

    task: Name
    rate: int = Field(ge=1, le=500)
    frames: dict[Text, Placement] = Field(min_length=1)
    tf: Text = "/tf"
    joints: dict[str, Joints] = Field(default_factory=dict)
    poses: dict[str, PoseSource] = Field(min_length=1)
    features: dict[str, str] = Field(default_factory=dict)
    goal: str | None = None
    arms: tuple[Arm, ...] = Field(min_length=1)
    ranges: Text | None = None
    range_margin: float = Field(0.2, ge=0)
    max_age: PositiveFloat | None = None
    deadline: PositiveFloat | None = None
    cameras: dict[Text, CameraSource] = Field(default_factory=dict, max_length=MAX_CAMERAS)

    @pydantic.model_validator(mode="after")
    def _check_names(self) -> Profile:
        self.formulas()
        joints = [name for each in self.joints.values() for name in each.names]
        for arm in self.arms:
            if arm.gripper and arm.gripper.joint not in (None, *joints):
                raise ValueError(f"arms: {unknown('joint', arm.gripper.joint, dict.fromkeys(joints))}")
            for kind, name, valid in (("pose", arm.pose, self.poses), ("frame", arm.frame, self.frames)):
                if name not in valid:
                    raise ValueError(f"arms: {unknown(kind, name, valid)}")
        if len({arm.topic for arm in self.arms}) < len(self.arms):
            raise ValueError("two arms have the same topic")
        return self

    def formulas(self) -> Formulas:
        """Compiles the profile's `features` and `goal`."""
        sizes = [(name, len(joints.names)) for name, joints in self.joints.items()]
        sizes += [(f"{name}_{part}", size) for name in self.poses for part, size in (("pos", 3), ("quat", 4))]
        return Formulas(sizes, self.features, self.goal)

    def check_fits(self, task: Task) -> None:
        """Refuses a task that this robot is not set up for."""
        options = {key: value for key, value in task.controller.action_options.items() if key != "composite"}
        if options and task.controller.type == "OSC_POSE":
            listed = ", ".join(f"{key} {value}" for key, value in options.items())
            cause = f"the bridge takes each action as a step from -1 to 1, and the task's controller has {listed}"
            raise MarshalError(Code.CONTRACT_MISMATCH, cause)
        for term, has, needs in (
            ("name", self.task, task.name),
            ("rate", self.rate, task.rate),
            ("action_size", self.action_size, task.action_size),
            ("controller", "OSC_POSE", task.controller.type),
        ):
            if has != needs:
                raise MarshalError(Code.CONTRACT_MISMATCH, f"the task's {term} is {needs}, and the profile's is {has}")
        for name in task.cameras:
            if name not in self.cameras:
                has = ", ".join(self.cameras) or "none"
                cause = f"the skills read the camera '{name}', which the profile's cameras lack; it has {has}"
                raise MarshalError(Code.CONTRACT_MISMATCH, cause)

    def age_limit(self, source: Joints | PoseSource | CameraSource, tf: bool = False) -> float:
        """The seconds after which a message from `source` is stale or, with `tf`, a transform on the way to it."""
        least = CAMERA_AGE if isinstance(source, CameraSource) else TF_AGE if tf or not source.topic else 0
        return source.max_age or self.max_age or max(1.5 / self.rate, least)

    @property
    def needs_tf(self) -> bool:
        return any(source.frame not in self.frames for source in self.poses.values())

    @property
    def action_size(self) -> int:
        return sum(arm.action_size for arm in self.arms)


def load_profile(reference: str) -> Profile:
    """A profile from a shipped name or a YAML file's path. Its `ranges` are looked for beside it."""
    if not is_yaml_path(reference) and reference not in shipped_names("robots"):
        raise MarshalError(Code.BAD_CONFIG, f"{unknown('profile', reference, shipped_names('robots'))}, or a YAML file")
    path = Path(reference).expanduser() if is_yaml_path(reference) else shipped("config", "robots", f"{reference}.yaml")
    profile = validate(Profile, read_yaml(path), str(path))
    if profile.ranges and is_yaml_path(profile.ranges):
        return profile.model_copy(update={"ranges": str(path.parent / Path(profile.ranges).expanduser())})
    return profile
