"""Success rates and their differences, with intervals, as the report holds them."""

from __future__ import annotations

from typing import Any

import numpy as np

from skill_marshal_core.stats.intervals import bootstrap_interval

Json = dict[str, Any]


def estimate(successes: np.ndarray) -> Json:
    """The rate of `successes` (seeds,), or of several programs on the same seeds (programs, seeds).

    `interval` resamples episodes, as the paper does. `seed_interval` resamples whole seeds, which allows for the luck
    that paired episodes share.
    """
    found = {
        "successes": int(successes.sum()),
        "episodes": successes.size,
        "rate": float(successes.mean()),
        "interval": bootstrap_interval(successes),
    }
    return found if successes.ndim == 1 else {**found, "seed_interval": bootstrap_interval(successes.mean(axis=0))}


def contrast(inside: np.ndarray, outside: np.ndarray) -> Json:
    """Compares the success rates of two groups of programs on the same seeds, each (programs, seeds)."""
    return {
        "with": estimate(inside),
        "without": estimate(outside),
        "difference": float(inside.mean() - outside.mean()),
        "interval": bootstrap_interval(inside, minus=outside),
        "seed_interval": bootstrap_interval(inside.mean(axis=0) - outside.mean(axis=0)),
    }
