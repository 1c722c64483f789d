"""The paper's tests, for samples whose size was fixed beforehand. Each is two-sided."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.stats


def mcnemar_p(gained: int, lost: int) -> float:
    """McNemar's exact test, from the counts of the pairs that disagree each way."""
    return float(scipy.stats.binomtest(gained, gained + lost).pvalue) if gained + lost else 1.0


def sign_flip_p(totals: Sequence[int]) -> float:
    """The p-value of a permutation test that flips the sign of each cluster's summed difference in `totals`.

    It counts every assignment of signs, so it has no sampling error.
    """
    chances = np.ones(1)
    for total in totals:
        gap = np.zeros(2 * abs(total))
        chances = (np.concatenate([chances, gap]) + np.concatenate([gap, chances])) / 2
    sums = np.arange(len(chances)) - len(chances) // 2
    return min(float(chances[abs(sums) >= abs(sum(totals))].sum()), 1.0)


def paired_t(differences: np.ndarray) -> tuple[float, float] | None:
    """The paired t-test's statistic and p-value, or None if the differences do not vary."""
    if np.ptp(differences) == 0:
        return None
    result = scipy.stats.ttest_1samp(differences, 0)
    return float(result.statistic), float(result.pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in adjusted[np.argsort(order)]]


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Spearman's rho, or None if either side is constant."""
    if len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return round(float(scipy.stats.spearmanr(first, second).statistic), 12)
