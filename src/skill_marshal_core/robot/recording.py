"""One episode as an MCAP file of standard ROS 2 messages. Writing and reading one need no ROS."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import open_file
from skill_marshal_core.library.records import Record
from skill_marshal_core.tasks.features import ros_name

try:
    from mcap.reader import make_reader
    from mcap_ros2.decoder import DecoderFactory
    from mcap_ros2.writer import Writer
except ImportError as missing:
    _CAUSE = f'recordings need the mcap library ({missing}); run pip install ".[record]" in a clone'
    raise MarshalError(Code.UNAVAILABLE, _CAUSE) from None

_PART = f"\n{'=' * 80}\nMSG: "
_TEXT, _NUMBERS, _IMAGE = "std_msgs/msg/String", "std_msgs/msg/Float64MultiArray", "sensor_msgs/msg/Image"
_DEFINITIONS = {
    _TEXT: "string data",
    _NUMBERS: "std_msgs/MultiArrayLayout layout\nfloat64[] data"
    f"{_PART}std_msgs/MultiArrayLayout\nstd_msgs/MultiArrayDimension[] dim\nuint32 data_offset"
    f"{_PART}std_msgs/MultiArrayDimension\nstring label\nuint32 size\nuint32 stride",
    _IMAGE: "std_msgs/Header header\nuint32 height\nuint32 width\nstring encoding\nuint8 is_bigendian\nuint32 step\n"
    f"uint8[] data{_PART}std_msgs/Header\nbuiltin_interfaces/Time stamp\nstring frame_id"
    f"{_PART}builtin_interfaces/Time\nint32 sec\nuint32 nanosec",
}
_CHUNK_BYTES = 64 << 10
"""Small, so that no one piece of work keeps the writer's thread busy for long."""


class Heading(Record):
    """What ran in a recorded episode. `ecms` has the id of each skill's version."""

    generation: int
    release_id: str
    composition: Composition
    ecms: dict[str, str]


class Step(NamedTuple):
    """One observation, and what was done about it.

    Attributes:
        time: In nanoseconds since 1970. It rises from step to step.
        action: None for the last observation, and while a call has the robot.
        entered: The name of the phase whose first step this is, if it is one.
    """

    time: int
    features: Mapping[str, np.ndarray]
    images: Mapping[str, np.ndarray]
    action: np.ndarray | None = None
    entered: str = ""


@dataclass
class Recording:
    """An episode that was read back. `ending` has its `outcome`, `phase`, `cause` and the `seed` of its policies."""

    heading: Heading
    steps: list[Step] = field(default_factory=list)
    ending: dict[str, Any] = field(default_factory=dict)

    @property
    def phases(self) -> list[str]:
        """The phase of each step."""
        names = [""]
        for step in self.steps:
            names.append(step.entered or names[-1])
        return names[1:]


class RecordingWriter:
    """Writes one episode to `stream`, a step at a time."""

    def __init__(self, stream: BinaryIO, heading: Heading, time: int) -> None:
        self._writer, self._time = Writer(stream, _CHUNK_BYTES), time
        self._schemas = {name: self._writer.register_msgdef(name, text) for name, text in _DEFINITIONS.items()}
        self._write("release", _TEXT, data=heading.model_dump_json())

    def add(self, step: Step) -> None:
        self._time = max(step.time, self._time + 1)
        for name, values in step.features.items():
            self._write(f"features/{ros_name(name)}", _NUMBERS, layout={"dim": []}, data=values.tolist())
        header = {"stamp": dict(zip(("sec", "nanosec"), divmod(self._time, 10**9), strict=True))}
        for name, pixels in step.images.items():
            size = {"height": len(pixels), "width": pixels.shape[1], "step": 3 * pixels.shape[1]}
            self._write(
                f"images/{ros_name(name)}", _IMAGE, header=header, encoding="rgb8", data=pixels.tobytes(), **size
            )
        if step.entered:
            self._write("phase", _TEXT, data=step.entered)
        if step.action is not None:
            self._write("action", _NUMBERS, layout={"dim": []}, data=step.action.tolist())

    def finish(self, ending: Mapping[str, object]) -> None:
        self._write("outcome", _TEXT, data=json.dumps(ending))
        self._writer.finish()

    def _write(self, topic: str, kind: str, **fields: object) -> None:
        self._writer.write_message(f"/episode/{topic}", self._schemas[kind], fields, self._time)


def read_recording(path: Path) -> Recording:
    """Raises a `MarshalError` if the file is no whole recording of ours."""
    with open_file(path) as stream:
        try:
            return _read(stream)
        except Exception as error:
            cause = f"{path} is no whole recording of a scheduler's episode ({type(error).__name__}: {error!s:.200})"
            raise MarshalError(Code.BAD_FILE, cause) from None


def _read(stream: BinaryIO) -> Recording:
    moments: dict[int, dict[str, Any]] = {}
    for _, channel, message, decoded in make_reader(stream, True, [DecoderFactory()]).iter_decoded_messages():
        moments.setdefault(message.log_time, {})[channel.topic.removeprefix("/episode/")] = decoded
    first, *later = moments.items()
    found = Recording(Heading.model_validate_json(first[1]["release"].data))
    found.ending, task = json.loads([first, *later][-1][1]["outcome"].data), found.heading.composition.task
    for time, said in later:
        features = {name: said.get(f"features/{ros_name(name)}") for name in task.features}
        images = {name: said.get(f"images/{ros_name(name)}") for name in task.images}
        found.steps.append(
            Step(
                time,
                {name: np.array(each.data) for name, each in features.items() if each},
                {n: np.frombuffer(e.data, np.uint8).reshape(e.height, e.width, 3) for n, e in images.items() if e},
                np.array(said["action"].data) if "action" in said else None,
                said["phase"].data if "phase" in said else "",
            )
        )
    return found
