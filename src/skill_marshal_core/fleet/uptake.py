"""Says whether the robot has taken a release, from what its scheduler last reported."""

from __future__ import annotations

import time
from collections.abc import Callable

from skill_marshal_core.library.records import Record

_POLL_SECONDS = 0.05


class RobotState(Record):
    """The generation that the robot's next episode will run, and why a newer one is not loaded."""

    generation: int
    load_error: str = ""


class Uptake(Record):
    """Whether the robot has loaded a release, or None if nothing is heard from it; and that in words."""

    taken: bool | None
    detail: str


def await_uptake(generation: int, look: Callable[[], tuple[int, RobotState | None]], seconds: float) -> Uptake:
    """Gives a robot that is in touch up to `seconds` to load `generation`. `look` gives the live one, and the robot."""
    deadline = time.monotonic() + seconds
    while True:
        live, robot = look()
        if live < generation:
            return Uptake(taken=False, detail="it is stored, and NOT live until the library's disk can be written")
        if robot is None:
            return Uptake(taken=None, detail="no robot is heard from, so it is not known whether one has taken it")
        if generation <= robot.generation <= live:
            return Uptake(taken=True, detail="the robot has taken it, from its next episode on")
        if time.monotonic() > deadline:
            why = f": {robot.load_error}" if robot.load_error else ""
            detail = f"the robot has NOT taken it yet, and last reported generation {robot.generation}{why}"
            return Uptake(taken=False, detail=detail)
        time.sleep(_POLL_SECONDS)
