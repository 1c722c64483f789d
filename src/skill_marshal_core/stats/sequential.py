"""An anytime-valid test of a bounded mean, by betting. `docs/method.md` has the argument.

A gambler who stakes a fraction b of their wealth on each value x exceeding m ends with
prod(1 + b (x - m) / (m - low)). If the true mean is at most m this is a non-negative supermartingale,
and so is its average over a grid of b. By Ville's inequality it ever reaches 1 / alpha with
probability at most alpha, however often one looks. The mirror bet shows that the mean is below m.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skill_marshal_core.errors import BadArgumentError

Verdict = Literal["accept", "reject", "inconclusive"]

_STAKES = ((np.arange(40) + 0.5) / 40) ** 2
"""The fractions of wealth that are bet. They are dense near zero, where the best stake for a small effect lies."""
_BLOCK = 256
_FARTHEST = 10**7


@dataclass(frozen=True)
class MeanTest:
    """A sequential test of whether the mean of numbers from `low` to 1 is above `threshold`.

    Attributes:
        accept_alpha: The most often that it says yes when the mean is at or below the threshold.
        reject_alpha: The most often that it says no when the mean is at or above it.
    """

    low: float
    threshold: float
    accept_alpha: float
    reject_alpha: float

    def read(self, values: np.ndarray) -> tuple[Verdict, int]:
        """Reads `values` in order until it knows. Returns the verdict, and how many it read."""
        for start, accepts, rejects in self._looks(values):
            if (accepts | rejects).any():
                first = int(np.argmax(accepts | rejects))
                return "accept" if accepts[first] else "reject", start + first + 1
        return "inconclusive", len(values)

    def shows(self, verdict: Literal["accept", "reject"], values: np.ndarray) -> bool:
        """Whether `values` reach `verdict` at any point, whatever the other bet does."""
        return any((accepts if verdict == "accept" else rejects).any() for _, accepts, rejects in self._looks(values))

    def _looks(self, values: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each block of values, where it starts, and whether each bet has won after each value."""
        distinct, kinds = np.unique(values, return_inverse=True)
        gains, wealth = self._log_gains(distinct, self.threshold), np.zeros((1, 2, len(_STAKES)))
        for start in range(0, len(values), _BLOCK):
            wealth = wealth[-1] + gains[kinds[start : start + _BLOCK]].cumsum(axis=0)
            yield start, *self._crossed(wealth)

    def interval(self, values: np.ndarray) -> tuple[float, float]:
        """A confidence interval for the mean, valid at any stopping time. Its risk is the sum of the two alphas."""
        if len(values) == 0:
            return self.low, 1.0
        (distinct, counts), mean = np.unique(values, return_counts=True), float(np.mean(values))
        ends = []
        for side, outside in enumerate((float(self.low), 1.0)):
            inside = mean
            while abs(outside - inside) > 1e-6:
                middle = (inside + outside) / 2
                ruled_out = self._crossed(np.tensordot(counts, self._log_gains(distinct, middle), 1))[side]
                inside, outside = (inside, middle) if ruled_out else (middle, outside)
            ends.append(outside)
        return ends[0], ends[1]

    def more_needed(self, values: np.ndarray) -> int | None:
        """Roughly how many more values a verdict takes if they go on as they have; None if over ten million."""
        if len(values) == 0:
            return None
        (distinct, counts), total = np.unique(values, return_counts=True), len(values)
        growth = np.tensordot(counts / total, self._log_gains(distinct, self.threshold), 1)
        while not any(self._crossed(growth * total)):
            total = math.ceil(total * 1.05)
            if total > _FARTHEST:
                return None
        return total - len(values)

    def _log_gains(self, values: np.ndarray, mean: float) -> np.ndarray:
        """(values, 2, stakes) What each value adds to the log of the wealth that bets above `mean`, and below it."""
        gains = np.outer(values - mean, [1 / (mean - self.low), -1 / (1 - mean)])
        return np.asarray(np.log1p(gains[:, :, None] * _STAKES))

    def _crossed(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each of the two bets has won, given the log of its wealth (..., 2, stakes)."""
        top = logs.max(axis=-1)
        wealth = top + np.log(np.exp(logs - top[..., None]).mean(axis=-1))
        return wealth[..., 0] >= -math.log(self.accept_alpha), wealth[..., 1] >= -math.log(self.reject_alpha)


def paired_test(tolerance: float, accept_alpha: float, reject_alpha: float) -> MeanTest:
    """The test of candidate minus incumbent, for outcomes of 0 or 1."""
    return MeanTest(-1, -tolerance, accept_alpha, reject_alpha)


@dataclass(frozen=True)
class CompareResult:
    """The result of `compare`. Rates and differences are fractions, over the pairs used.

    Attributes:
        difference: The candidate's success rate minus the incumbent's.
        interval: Holds the true difference with probability at least 1 - 2 alpha.
        more_pairs: When inconclusive, an estimate of the further pairs needed; None if none is in sight.
    """

    verdict: Verdict
    pairs_used: int
    difference: float
    interval: tuple[float, float]
    more_pairs: int | None


def compare(
    incumbent: Sequence[int] | np.ndarray,
    candidate: Sequence[int] | np.ndarray,
    tolerance: float = 0.05,
    alpha: float = 0.05,
) -> CompareResult:
    """Tests whether the candidate's success rate is within `tolerance` of the incumbent's, or better.

    It reads the pairs in order and stops as soon as it knows. A candidate that is worse by the
    tolerance or more is accepted with probability at most `alpha`, however many pairs are given and
    however often the call is repeated as they grow. The order must not depend on the outcomes.

    Args:
        incumbent: Outcomes, each 0 or 1.
        candidate: The outcomes of the same seeds.
        tolerance: A fraction: 0.05 is five points.
    """
    if not 0 <= tolerance < 1:
        raise BadArgumentError(f"tolerance is a fraction from 0 to below 1, got {tolerance}")
    if not 0 < alpha < 1:
        raise BadArgumentError(f"alpha must lie between 0 and 1, got {alpha}")
    old, new = _outcomes(incumbent, "incumbent"), _outcomes(candidate, "candidate")
    if len(old) != len(new):
        raise BadArgumentError(f"outcomes come in pairs, got {len(old)} and {len(new)}")
    test = paired_test(tolerance, alpha, alpha)
    verdict, used = test.read(new - old)
    read = (new - old)[:used]
    more = test.more_needed(read) if verdict == "inconclusive" else 0
    return CompareResult(verdict, used, float(read.mean()) if used else 0.0, test.interval(read), more)


def _outcomes(values: Sequence[int] | np.ndarray, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or not ((array == 0) | (array == 1)).all():
        raise BadArgumentError(f"{name} must be a flat list of outcomes, each 0 or 1")
    return array.astype(np.int64)
