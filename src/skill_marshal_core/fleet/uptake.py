"""Says whether the robot has taken a release, from what its scheduler last reported."""

from __future__ import annotations

import json
import time
from collections.abc import Callable

from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import JUDGEMENTS, Record

_POLL_SECONDS = 0.05
_SIGNS_OF_AGE = ("has ECM format", "Extra inputs are not permitted")
"""How an earlier scheduler refuses a skill or a task that uses something newer, such as a camera."""


class RobotState(Record):
    """The generation that the robot's next episode will run, and why a newer one is not loaded.

    Attributes:
        loading: How far a large release has come.
        warning: How its software differs from that which its release was probed with.
    """

    generation: int
    load_error: str = ""
    loading: str = ""
    warning: str = ""

    def __str__(self) -> str:
        return "; ".join(filter(None, [f"generation {self.generation}", self.load_error, self.loading, self.warning]))

    @classmethod
    def reported(cls, generation: int, load_error: str, details: Callable[[str], object]) -> RobotState:
        """The state in a scheduler's status. `details` gives each of its further values by name, or None."""
        if details("ecm_format") is None and any(sign in load_error for sign in _SIGNS_OF_AGE):
            cause = " ".join(load_error.partition("For further information")[0].split())
            load_error = f"its skill_marshal is too old for this release, so upgrade it or roll back; {cause}"
        notes = {key: text for key in ("loading", "warning") if isinstance(text := details(key), str)}
        return cls(generation=generation, load_error=load_error, **notes)


class Uptake(Record):
    """Whether the robot has loaded a release, or None if nothing is heard from it; and that in words."""

    taken: bool | None
    detail: str


def probed_with(ledger: Ledger, ecm_id: str) -> dict[str, str]:
    """The versions in the evidence on which an ECM last went live. Only one of format 4 can need a runtime."""
    if (summary := ledger.summary(ecm_id)) is None or summary.contract.format < 4:
        return {}
    rows = ledger.query(
        f"SELECT json_extract(body, '$.evidence.software') FROM decisions WHERE kind IN {JUDGEMENTS} AND proposal_id = "
        "(SELECT id FROM proposals WHERE state = 'activated' AND instr(body, ?) ORDER BY number DESC LIMIT 1) "
        "ORDER BY number DESC LIMIT 1",
        ecm_id,
    )
    return dict(json.loads(rows[0][0] or "{}")) if rows else {}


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
            why = f": {cause}" if (cause := robot.load_error or robot.loading) else ""
            detail = f"the robot has NOT taken it yet, and last reported generation {robot.generation}{why}"
            return Uptake(taken=False, detail=detail)
        time.sleep(_POLL_SECONDS)
