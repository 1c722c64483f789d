"""The rule by which `warp` agrees with `native` on a task. `docs/gpu.md` has the argument."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from skill_marshal_core.schema import Document
from skill_marshal_core.stats.intervals import paired_interval

FIRST_SEED = 1 << 40
"""Every qualification has the same seeds, so that none can draw luckier ones. No training run reaches them."""


@dataclass(frozen=True)
class Standard:
    """What a task must show.

    Attributes:
        pairs: The seeds that both engines run.
        margin: How far their success rates may differ, either way.
        risk: The most often that engines which differ by the margin pass, over all tries together.
        screening: The episodes on `native` that show whether a policy both succeeds and fails.
    """

    pairs: int = 4096
    margin: float = 0.03
    risk: float = 0.01
    screening: int = 256

    @property
    def seeds(self) -> np.ndarray:
        return FIRST_SEED + np.arange(self.pairs)

    @property
    def screening_seeds(self) -> np.ndarray:
        return FIRST_SEED + self.pairs + np.arange(self.screening)

    def confidence(self, try_number: int) -> float:
        """The level of a try's two-sided interval. Try k has 1 / (k (k + 1)) of the risk, and those add up to 1."""
        return 1 - 2 * self.risk / (try_number * (try_number + 1))


STANDARD = Standard()


class Tally(Document):
    """The outcomes of the same seeds on both engines.

    Attributes:
        successes: On `native`.
        gained: Seeds that succeed only on `warp`.
        lost: Seeds that succeed only on `native`.
    """

    pairs: PositiveInt
    successes: NonNegativeInt
    gained: NonNegativeInt
    lost: NonNegativeInt

    @classmethod
    def of(cls, native: np.ndarray, warp: np.ndarray) -> Tally:
        gained, lost = int((warp & ~native).sum()), int((native & ~warp).sum())
        return cls(pairs=len(native), successes=int(native.sum()), gained=gained, lost=lost)

    def judge(self, standard: Standard, try_number: int = 1) -> tuple[bool, str]:
        """Whether the whole interval of the difference lies within the margin, and a clause that gives the figures."""
        confidence = standard.confidence(try_number)
        low, high = paired_interval(self.gained, self.lost, self.pairs, confidence)
        figures = (
            f"native succeeds in {self.successes:,} of {self.pairs:,} and warp in "
            f"{self.successes + self.gained - self.lost:,}, a difference of {100 * low:+.2f} to {100 * high:+.2f} "
            f"points at {100 * confidence:.4g}% confidence, where {100 * standard.margin:g} are allowed"
        )
        return 0 < self.successes < self.pairs and -standard.margin < low and high < standard.margin, figures
