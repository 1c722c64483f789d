"""Records in words, for `status`, `history` and `watch`."""

from __future__ import annotations

from datetime import datetime

from skill_marshal_core.api.status import Activity
from skill_marshal_core.fleet.roster import Robot
from skill_marshal_core.fleet.trial_reports import TrialReport
from skill_marshal_core.library.timeline import Run
from skill_marshal_core.text import printable as printable  # A released path.

_MOST_CHANGES = 4


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def doing(governor: Activity | None) -> str:
    if governor is None:
        return "not running, or not answering"
    count = f", {governor.done} of at most {governor.total} episodes" if governor.total else ""
    scores = f" ({governor.interim})" if governor.interim else ""
    return f"{governor.stage}{governor.proposal_id and ' of '}{governor.proposal_id}{count}{scores}"


def heard(robot: Robot) -> str:
    return "in touch" if robot.in_touch else f"last heard {when(robot.last_heard)}"


def trial_progress(trial: TrialReport) -> str:
    tests = [f"{each} ({each.verdict or f'{each.pairs} of {trial.terms.pairs} begun'})" for each in trial.tests]
    untold = [f"outcomes to supply: {len(trial.untold)} ('skill-marshal outcome')"] if trial.untold else []
    return "; ".join(filter(None, [trial.outlook, trial.hindrance, *tests, *untold]))


def points(difference: float | None) -> str:
    return "not measured" if difference is None else f"{100 * difference:+.1f} points"


def changes(run: Run) -> str:
    named = [f"{subject}={version}" for subject, version in run.changes.items()]
    more = len(named) - _MOST_CHANGES
    return ", ".join(named[:_MOST_CHANGES]) + (f" and {more} more" if more > 0 else "")


def people(run: Run) -> str:
    if run.origin != "update":
        return f"{run.origin} by {run.decided_by or 'someone unnamed'}"
    return f"proposed by {run.proposed_by or 'someone unnamed'}{run.decided_by and ', let in by '}{run.decided_by}"


def tally(run: Run) -> str:
    if run.last_episode is None:
        return "no episodes"
    others = "".join(f", {run.episodes[each]} {each}" for each in ("aborted", "unknown") if each in run.episodes)
    return f"{run.episodes.get('success', 0)} of {sum(run.episodes.values())} episodes succeeded{others}"
