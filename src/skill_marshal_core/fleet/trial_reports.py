"""Trials as people read them, in `status`, `history` and `explain`. None of it unblinds an operator."""

from __future__ import annotations

import math
from collections import Counter

from skill_marshal_core.fleet.roster import Robot
from skill_marshal_core.fleet.standings import Standing, standings
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.pairs import Turn, find_turns, untold_turns
from skill_marshal_core.library.plan import plan_in_force
from skill_marshal_core.library.records import IN_TRIAL, EpisodeRecord, Proposal, Record, Trial

_MOST_NAMED = 5
_OUTLOOKS = {
    "on_trial": "running",
    "trial_inconclusive": "it has used its pairs, and waits for a person",
    "trial_suspended": "SUSPENDED by a safety hold, and waiting for a person",
    "activated": "promoted",
    "closed": "not promoted",
}


class Untold(Record):
    """An episode whose outcome an operator can supply. `time` is its start, and `aborted` why it did not finish."""

    episode: str
    robot: str
    composition: str
    time: float
    aborted: str = ""


class RobotTally(Record):
    """One robot's pairs with two known outcomes, and each release's successes in them."""

    pairs: int
    incumbent: int
    candidate: int


class TrialReport(Record):
    """A trial, open or over.

    Attributes:
        state: Its proposal's.
        untold: The episodes that await an outcome, oldest first.
        told: How many outcomes each operator has supplied.
        hindrance: In a status, why it gets no pairs, or none from a robot that is listed for it.
        passed: Whether it has ended with an accept of its own, and not by a person's.
    """

    proposal_id: str
    state: str
    changes: list[str]
    terms: Trial
    tests: list[Standing]
    untold: list[Untold]
    robots: dict[str, RobotTally]
    told: dict[str, int]
    hindrance: str = ""
    passed: bool = False

    @property
    def outlook(self) -> str:
        """Its state in words."""
        if self.state == "activated" and not self.passed:
            return "promoted by a person, with no pass"
        return _OUTLOOKS.get(self.state, self.state.replace("_", " "))


def report_on(ledger: Ledger, proposal: Proposal, overdue: float = math.inf, whole: bool = True) -> TrialReport:
    """Only a `whole` report has the intervals, the simulated differences, and the tallies of robots and operators."""
    assert proposal.trial
    tests, turns = standings(ledger, proposal, overdue, whole), find_turns(ledger, trial=proposal.id) if whole else []
    if whole:
        simulated = {
            each["subject"]: each["difference"]
            for each in ledger.verdict(proposal.id).evidence.get("comparisons", ())
            if (each["probe"], each["against"], each.get("scenario", "")) == ("composition", "incumbent", "")
        }
        tests = [each.model_copy(update={"simulated": simulated.get(each.composition)}) for each in tests]
    ending = ledger.decisions(proposal_id=proposal.id) if whole else []
    return TrialReport(
        proposal_id=proposal.id,
        state=proposal.state,
        changes=proposal.changes,
        terms=proposal.trial,
        tests=tests,
        untold=_untold(ledger, proposal.id) if proposal.state in IN_TRIAL else [],
        robots=_by_robot(turns),
        told=Counter(turn.told_by for turn in turns if turn.told_by),
        passed=any((each.kind, each.verdict) == ("trial_verdict", "accept") for each in ending),
    )


def _untold(ledger: Ledger, trial: str) -> list[Untold]:
    aborts = ledger.query(
        "SELECT id, json_extract(body, '$.cause') FROM turns JOIN episodes ON id = episode "
        "WHERE trial = ? AND success IS NULL AND outcome = 'aborted'",
        trial,
    )
    causes = dict(aborts)
    return [Untold(**turn._asdict(), aborted=causes.get(turn.episode, "")) for turn in untold_turns(ledger, trial)]


def hindrance(ledger: Ledger, trial: str, robots: list[Robot]) -> str:
    """Why a running trial gets no pairs, or none from a robot that is listed for it. Empty if nothing is amiss."""
    offer = next((each for each in plan_in_force(ledger).trials if each.id == trial), None)
    if offer is None or ledger.facts("pause"):
        return "it gets no pairs while activations are paused" if offer else ""
    known = {each.id: each for each in robots}
    causes = {name: _why_idle(known.get(name), trial) for name in (known if offer.robots is None else offer.robots)}
    named = ", ".join([f"{name} {cause}" for name, cause in causes.items() if cause][:_MOST_NAMED])
    if all(causes.values()):
        return f"NO ROBOT can run it: {named or 'none has been heard from'}"
    return named if offer.robots else ""


def _why_idle(robot: Robot | None, trial: str) -> str:
    if robot is None:
        return "has never been heard from (check trial_robots)"
    causes = {
        "is out of touch": not robot.in_touch,
        "is pinned": robot.pinned,
        "shares its id": robot.shares_id,
        "has not loaded the candidate": trial not in robot.trials,
    }
    return next((text for text, holds in causes.items() if holds), "")


def _by_robot(turns: list[Turn]) -> dict[str, RobotTally]:
    known = Counter((turn.composition, turn.pair) for turn in turns if turn.success is not None)
    whole = [turn for turn in turns if known[turn.composition, turn.pair] == 2]
    won = Counter((turn.robot, turn.is_candidate) for turn in whole if turn.success)
    return {
        robot: RobotTally(pairs=count // 2, incumbent=won[robot, False], candidate=won[robot, True])
        for robot, count in sorted(Counter(turn.robot for turn in whole).items())
    }


def latest_trials(ledger: Ledger, limit: int) -> list[TrialReport]:
    """Oldest first."""
    rows = ledger.query(
        "SELECT proposal_id FROM decisions WHERE kind = 'trial_start' ORDER BY number DESC LIMIT ?", limit
    )
    return [report_on(ledger, ledger.find_proposal(proposal_id)) for (proposal_id,) in reversed(rows)]


def unblinded(ledger: Ledger, episode: EpisodeRecord) -> EpisodeRecord:
    """`episode` with an outcome that an operator supplied, and with the release that ran once its pair is settled."""
    for turn in find_turns(ledger, episode=episode.id) if episode.trial else ():
        if turn.told_by:
            told = {"outcome": "success" if turn.success else "failure", "cause": f"as {turn.told_by} saw it"}
            episode = episode.model_copy(update=told)
        pair = find_turns(ledger, trial=turn.trial, composition=turn.composition, pair=turn.pair)
        if (
            sum(each.success is not None for each in pair) == 2
            or ledger.find_proposal(turn.trial).state not in IN_TRIAL
        ):
            episode = episode.model_copy(update={"ran": "candidate" if turn.is_candidate else "incumbent"})
    return episode
