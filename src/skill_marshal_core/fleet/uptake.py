"""Says whether the robots have taken a release, from what their schedulers last reported."""

from __future__ import annotations

import json
import time
from collections.abc import Callable

from skill_marshal_core.fleet.check_in import RobotState
from skill_marshal_core.fleet.roster import Robot
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import JUDGEMENTS, Record

_POLL_SECONDS = 0.05
_MOST_NAMED = 5
_SIGNS_OF_AGE = ("has ECM format", "Extra inputs are not permitted")
"""How an earlier scheduler refuses a skill or a task that uses something newer, such as a camera."""


class Uptake(Record):
    """Whether every robot has loaded a release, or None if that is not known; and that in words."""

    taken: bool | None
    detail: str


def reported_state(generation: int, load_error: str, details: Callable[[str], object]) -> RobotState:
    """The state in a scheduler's status. `details` gives each of its further values by name, or None."""
    if details("ecm_format") is None and any(sign in load_error for sign in _SIGNS_OF_AGE):
        cause = " ".join(load_error.partition("For further information")[0].split())
        load_error = f"its skill_marshal is too old for this release, so upgrade it or roll back; {cause}"
    notes = {key: text for key in ("loading", "warning") if isinstance(text := details(key), str)}
    return RobotState(generation=generation, load_error=load_error, **notes)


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


def await_uptake(generation: int, look: Callable[[], tuple[int, list[Robot]]], seconds: float) -> Uptake:
    """Gives the robots that are in touch up to `seconds` to load `generation`. `look` gives the live one, and them."""
    deadline = time.monotonic() + seconds
    while True:
        live, robots = look()
        if live < generation:
            return Uptake(taken=False, detail="it is stored, and NOT live until the library's disk can be written")
        if not any(each.in_touch for each in robots):
            return Uptake(taken=None, detail="no robot is heard from, so it is not known whether one has taken it")
        behind = [each for each in robots if not each.pinned and not generation <= each.generation <= live]
        is_late = any(each.in_touch for each in behind)
        if not is_late or time.monotonic() > deadline:
            return Uptake(taken=False if is_late else None if behind else True, detail=_in_words(robots, behind))
        time.sleep(_POLL_SECONDS)


def _in_words(robots: list[Robot], behind: list[Robot]) -> str:
    pinned = [each for each in robots if each.pinned]
    if len(robots) == 1 and not pinned:
        late = f"the robot has NOT taken it yet, and last reported generation {robots[0].generation}: {robots[0].lag}"
        return late if behind else "the robot has taken it, from its next episode on"
    named = [f"{each.id} has NOT, since {each.lag}" for each in behind]
    named += [f"{each.id} stays pinned to generation {each.pinned}" for each in pinned]
    due = len(robots) - len(pinned)
    return "; ".join([f"{due - len(behind)} of {due} robots have taken it"] * bool(due) + named[:_MOST_NAMED])
