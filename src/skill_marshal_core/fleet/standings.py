"""Reads a trial's pairs in the order of their numbers. `docs/method.md` has the promise.

Each bet's wealth only grows as values move its way. So a bet that takes every open outcome at its worst is never richer
than one that knows them all, and may be read again as outcomes come in, in any order.
"""

from __future__ import annotations

import time
from typing import Literal

from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.pairs import Turn, find_turns
from skill_marshal_core.library.records import Proposal, Record, Trial

STOP_ALPHA = 0.05
"""The risk that a trial stops an update which is within the tolerance. Its compositions share it."""


class Standing(Record):
    """Where the test of one composition stands. Differences are fractions, candidate minus incumbent.

    Attributes:
        verdict: Empty while it goes on, and `inconclusive` once its budget is spent.
        pairs: How many have been numbered.
        known: How many have two known outcomes. `incumbent` and `candidate` are the successes in those.
        interval: Holds the true difference, whatever the unknown outcomes were.
        simulated: The difference that the probes found, if they ran this composition.
    """

    composition: str
    verdict: Literal["", "accept", "reject", "inconclusive"]
    pairs: int
    known: int
    incumbent: int
    candidate: int
    difference: float | None
    interval: tuple[float, float] | None = None
    simulated: float | None = None

    def __str__(self) -> str:
        open_pairs = f", with {self.pairs - self.known} more not known" if self.pairs > self.known else ""
        return (
            f"{self.composition} succeeds in {self.candidate} of {self.known} pairs on the robots against the "
            f"incumbent's {self.incumbent}{open_pairs}"
        )


def read_pairs(name: str, turns: list[Turn], trial: Trial, overdue: float, with_interval: bool = False) -> Standing:
    """The standing of a composition's `turns`. Pairs that began `overdue` seconds ago are waited for no longer."""
    import numpy as np

    from skill_marshal_core.stats.sequential import paired_test

    outcomes, reported = np.full((turns[-1].pair if turns else 0, 2), np.nan), 0
    for turn in turns:
        outcomes[turn.pair - 1, int(turn.is_candidate)], reported = turn.success, reported + turn.is_reported
    old, new = outcomes.T
    worst, best = np.nan_to_num(new, nan=0) - np.nan_to_num(old, nan=1), np.nan_to_num(new, nan=1) - np.nan_to_num(old)
    test = paired_test(trial.tau / 100, trial.promote_alpha, STOP_ALPHA / len(trial.compositions))
    is_spent = len(outcomes) >= trial.pairs and (
        reported == outcomes.size or time.time() - max(turn.time for turn in turns) > overdue
    )
    verdict = "reject" if test.shows("reject", best) else "accept" if test.shows("accept", worst) else ""
    known = outcomes[is_known := worst == best]
    if not verdict:
        # An interval that moved with half a pair would show an operator which release the other half ran.
        worst, best = np.where(is_known, worst, -1), np.where(is_known, best, 1)
    return Standing(
        composition=name,
        verdict=verdict or ("inconclusive" if is_spent else ""),
        pairs=len(outcomes),
        known=len(known),
        incumbent=known[:, 0].sum(),
        candidate=known[:, 1].sum(),
        difference=np.diff(known).mean() if len(known) else None,
        interval=(test.interval(worst)[0], test.interval(best)[1]) if with_interval else None,
    )


def standings(ledger: Ledger, proposal: Proposal, overdue: float, with_interval: bool = False) -> list[Standing]:
    """One for each composition of a proposal's trial."""
    trial = proposal.trial
    assert trial
    return [
        read_pairs(name, find_turns(ledger, trial=proposal.id, composition=name), trial, overdue, with_interval)
        for name in trial.compositions
    ]
