"""Confidence intervals for samples whose size was fixed beforehand."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

DRAWS = 5000


def bootstrap_interval(values: np.ndarray, minus: np.ndarray | None = None) -> tuple[float, float]:
    """The 95% percentile interval of the mean of `values`, less the mean of an independent sample if one is given.

    A resample is drawn as counts of the distinct values, so the order of `values` changes nothing.
    """
    rng = np.random.default_rng(0)

    def means(sample: np.ndarray) -> np.ndarray:
        distinct, counts = np.unique(sample, return_counts=True)
        return rng.multinomial(sample.size, counts / sample.size, DRAWS) @ distinct / sample.size

    low, high = np.percentile(means(values) - (0 if minus is None else means(minus)), [2.5, 97.5])
    return float(low), float(high)


def paired_interval(gained: int, lost: int, pairs: int, confidence: float = 0.99) -> tuple[float, float]:
    """Tango's score interval for the difference between two success rates, measured on the same seeds.

    It keeps its width when no pair differs, where the usual Wald interval shrinks to a point. It
    excludes zero exactly when McNemar's test rejects.

    Args:
        gained: Pairs in which only the first succeeded.
        lost: Pairs in which only the second did.
    """
    if pairs < 1 or min(gained, lost) < 0 or gained + lost > pairs or not 0 < confidence < 1:
        raise ValueError(f"no interval at confidence {confidence} for {gained} gained and {lost} lost of {pairs}")
    limit = NormalDist().inv_cdf((1 + confidence) / 2)
    ends = []
    for outside in (-1.0, 1.0):
        inside = (gained - lost) / pairs
        while abs(outside - inside) > 1e-9:
            middle = (inside + outside) / 2
            if abs(gained - lost - pairs * middle) <= limit * _spread(gained, lost, pairs, middle):
                inside = middle
            else:
                outside = middle
        ends.append(outside)
    return ends[0], ends[1]


def _spread(gained: int, lost: int, pairs: int, difference: float) -> float:
    """The standard deviation of `gained - lost`, at the likeliest rates that have this `difference`."""
    linear = (2 * pairs - gained + lost) * difference - gained - lost
    discriminant = linear**2 + 8 * pairs * lost * difference * (1 - difference)
    losing = (math.sqrt(max(discriminant, 0.0)) - linear) / (4 * pairs)
    return math.sqrt(max(pairs * (2 * losing + difference * (1 - difference)), 0.0))
