"""How many pairs to run before the next look. That changes the time taken, and never the verdict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skill_marshal_core.evaluation.criteria.base import Criterion, Pairs
from skill_marshal_core.evaluation.rule import only_outcomes, weigh
from skill_marshal_core.sim.episodes import Episodes

LARGEST_CHUNK = {"stock": 128, "native": 512, "warp": 8192, "gymnasium": 512}
SMALLEST_GPU_CHUNK = 512
"""Fewer take as long on a GPU."""


class Outlook(NamedTuple):
    """The further pairs that an open matchup needs: at the least, and if they go on as they have."""

    fewest: int
    expected: int


def with_spare(pairs: int) -> int:
    """The most pairs that a CPU runs for a verdict that comes at pair number `pairs`."""
    return pairs + pairs // 4


def imagined(reference: Episodes, candidate: Episodes, total: int, wins: bool) -> Pairs:
    """`total` pairs, in which each episode that has not run goes the candidate's way if it `wins`, else against it."""

    def filled(known: Episodes, success: bool) -> Episodes:
        return Episodes.join([known[:total], only_outcomes(np.full(max(total - len(known), 0), success))])

    return Pairs(filled(reference, not wins), filled(candidate, wins))


def outlook(criteria: Sequence[Criterion], reference: Episodes, candidate: Episodes, done: int, budget: int) -> Outlook:
    """The outlook of a matchup that is open after `done` pairs, within a `budget` of further ones.

    An arm may be known further ahead, as from a pool. A limit may be broken at any pair, and is not foreseen.
    """
    ahead, so_far = done + LARGEST_CHUNK["native"], Pairs(reference, candidate).first(done)
    soonest = min(
        weigh([(criteria, imagined(reference, candidate, ahead, wins))])[1][0].pairs for wins in (True, False)
    )
    needed = [each.more_needed(so_far) for each in criteria if each.read(so_far).verdict == "inconclusive"]
    return Outlook(max(soonest - done, 1), min(max(each or budget for each in needed), budget))


def next_chunk(engine: str, done: int, outlooks: Sequence[Outlook]) -> int:
    """The pairs to run after `done`. On a CPU they stay `with_spare` of the soonest verdict."""
    if engine == "warp":
        return min(SMALLEST_GPU_CHUNK * max(done // (4 * SMALLEST_GPU_CHUNK), 1), LARGEST_CHUNK[engine])
    fewest = min(each.fewest for each in outlooks)
    most = min(with_spare(done + fewest) - done, LARGEST_CHUNK[engine])
    # A small chunk costs more for each episode, so an estimate may shorten one only so far.
    return min(max(*(each.expected for each in outlooks), most // 2, 1), most)
