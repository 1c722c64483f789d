"""Seeded simulations of a trial on the robots: the governor's own test, with coins in place of episodes.

`python -m skill_marshal_core.bench.trials` prints the figures of `docs/method.md`.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.standings import read_pairs
from skill_marshal_core.library.pairs import Turn
from skill_marshal_core.library.records import Trial

_SETTINGS = Settings()
FIRST_TRIAL = Trial(
    number=1, alpha=_SETTINGS.alpha, tau=_SETTINGS.trial_tau, pairs=_SETTINGS.trial_pairs, compositions=("job",)
)
_LOST_SHARE = 0.2
_ROBOTS = (0, 0, 1, 2)
"""Whose pairs come in turn. The first robot is twice as fast as the others."""
_UNEQUAL_RATES, _UNEQUAL_EFFECTS = (1.0, 0.8, 0.6), (-0.1, 0.15, 0.05)
"""The effects cancel over one round of `_ROBOTS`, and start with the worst."""

Rates = Callable[[int, int, bool], float]
"""A success rate, given the robot, how many episodes the trial has had, and whether the candidate runs."""
Loss = Literal["none", "at random", "flattering", "unflattering"]
"""Which fifth of the outcomes is lost. The flattering loss takes the candidate's failures and the incumbent's
successes, and the unflattering one the reverse."""


class Result(NamedTuple):
    """Shares of the runs, and the median pairs of those that were stopped."""

    promoted: float
    stopped: float
    pairs_to_stop: float


def steady(incumbent: float, candidate: float) -> Rates:
    return lambda _robot, _episodes, is_candidate: candidate if is_candidate else incumbent


def dropping(effect: float) -> Rates:
    """The cell falls from 90% to 60% in the middle of the 21st pair."""
    return lambda _, episodes, is_candidate: (0.9 if episodes < 41 else 0.6) + effect * is_candidate


def unequal(effect: float) -> Rates:
    """Robots that differ, as the update's effect on them does, in a cell that drifts down by 30 points."""

    def rate(robot: int, episodes: int, is_candidate: bool) -> float:
        drift = 0.3 * episodes / (2 * FIRST_TRIAL.pairs)
        return _UNEQUAL_RATES[robot] - drift + (effect + _UNEQUAL_EFFECTS[robot]) * is_candidate

    return rate


def draw_turns(rng: np.random.Generator, rates: Rates, loss: Loss) -> list[Turn]:
    """A whole budget of pairs."""
    turns: list[Turn] = []
    for pair in range(1, FIRST_TRIAL.pairs + 1):
        robot, first = _ROBOTS[(pair - 1) % len(_ROBOTS)], rng.random() < 0.5
        for is_candidate in (first, not first):
            success = rng.random() < rates(robot, len(turns), is_candidate)
            turns.append(Turn("", "", "", "job", pair, str(robot), is_candidate, math.inf, True, success))
    if loss != "none":
        exposed = [
            n
            for n, t in enumerate(turns)
            if loss == "at random" or (t.success != t.is_candidate) == (loss == "flattering")
        ]
        for number in rng.permutation(exposed)[: round(_LOST_SHARE * len(turns))]:
            turns[number] = turns[number]._replace(success=None)
    return turns


def verdict_of(turns: list[Turn]) -> tuple[str, int]:
    """The first verdict that the governor would give as these episodes came in, and the pairs begun by then."""

    def verdict(episodes: int) -> str:
        return read_pairs("job", turns[:episodes], FIRST_TRIAL, math.inf).verdict

    episodes = bisect.bisect_left(range(len(turns)), True, key=lambda count: bool(verdict(count)))
    return verdict(episodes), math.ceil(episodes / 2)


def simulate(rates: Rates, loss: Loss, runs: int) -> Result:
    rng = np.random.default_rng(0)
    ends = [verdict_of(draw_turns(rng, rates, loss)) for _ in range(runs)]
    stopped = [pairs for verdict, pairs in ends if verdict == "reject"]
    promoted = sum(verdict == "accept" for verdict, _ in ends)
    return Result(promoted / runs, len(stopped) / runs, float(np.median(stopped)) if stopped else math.nan)


def main() -> None:
    edge = -FIRST_TRIAL.tau / 100
    cases: dict[str, tuple[Rates, Loss]] = {
        "At the tolerance's edge, steady at 90%": (steady(0.9, 0.9 + edge), "flattering"),
        "At the edge, with unequal robots and drift": (unequal(edge), "flattering"),
        "Innocent, and the cell drops from 90% to 60%": (dropping(0), "unflattering"),
        "Innocent, with unequal robots and drift": (unequal(0), "unflattering"),
        "Innocent, steady at 90%": (steady(0.9, 0.9), "unflattering"),
        "Harmful, from 90% to 60%": (steady(0.9, 0.6), "flattering"),
        "Better, from 65% to 90%": (steady(0.65, 0.9), "unflattering"),
    }
    for title, (rates, worst) in cases.items():
        losses: tuple[Loss, ...] = ("none", "at random", worst)
        for loss in losses:
            found = simulate(rates, loss, 1000)
            ends = f"{found.promoted:.1%} promoted, {found.stopped:.1%} stopped"
            print(f"{title}; lost: {loss}; {ends}, after a median of {found.pairs_to_stop:g} pairs", flush=True)


if __name__ == "__main__":
    main()
