"""Checks whether two engines give the same outcomes, and whether a fast one follows stock step by step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skill_marshal_core.bench.one_step import StepErrors
from skill_marshal_core.stats.intervals import paired_interval

CONFIDENCE = 0.99


class Tolerance(NamedTuple):
    """The error that a fast engine is allowed after one control step from stock's state.

    Attributes:
        error: In poses and reward.
        share: Of the steps, which must be within `error`. In a grasp, MuJoCo's solver stops early enough that
            stock itself magnifies a last bit beyond 1e-6 on about one step in ten.
        flags: The number of success flags that may differ.
    """

    error: float
    share: float
    flags: int


TOLERANCES = {"native": Tolerance(1e-6, 0.8, 0), "warp": Tolerance(1e-3, 0.75, 1)}
"""Warp works in float32, so it may cross a threshold one step apart from stock."""


@dataclass(frozen=True, eq=False)
class Agreement:
    """The outcomes of the same seeds on two engines."""

    outcomes: np.ndarray
    reference: np.ndarray

    @property
    def gained(self) -> int:
        return int((self.outcomes & ~self.reference).sum())

    @property
    def lost(self) -> int:
        return int((~self.outcomes & self.reference).sum())

    @property
    def interval(self) -> tuple[float, float]:
        """The confidence interval of the engine's success rate minus the reference's."""
        return paired_interval(self.gained, self.lost, len(self.outcomes), CONFIDENCE)


def close_share(errors: StepErrors, engine: str) -> float:
    """The share of steps after which poses and reward are all within the engine's tolerance."""
    return float(np.mean(np.maximum(errors.poses, errors.reward) <= TOLERANCES[engine].error))


def disagreements(agreement: Agreement, errors: StepErrors, engine: str) -> list[str]:
    """Lists the ways in which `engine` fails the comparison, one clause each. No clause means that it agrees."""
    (low, high), tolerance, found = agreement.interval, TOLERANCES[engine], []
    if not low <= 0 <= high:
        found.append(f"the {CONFIDENCE:.0%} interval of the difference in success excludes zero")
    if not errors.start <= tolerance.error:
        found.append(f"its features at reset are off by {errors.start:.1e}")
    if close_share(errors, engine) < tolerance.share:
        found.append(f"fewer than {tolerance.share:.0%} of its steps end within {tolerance.error:g} of stock")
    if errors.flags.sum() > tolerance.flags:
        found.append(f"its success flag differs from stock's on {errors.flags.sum()} of {len(errors.flags)} steps")
    return found
