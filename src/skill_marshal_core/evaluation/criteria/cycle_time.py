"""The criterion that the candidate's successes take at most `max_slowdown` percent longer than the reference's."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.evaluation.criteria.base import Criterion, Pairs, Reading
from skill_marshal_core.evaluation.evidence import both_succeed
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.stats.sequential import MeanTest, Verdict


class CycleTime(Criterion):
    """On the seeds where both succeed, it bets that the mean of `(new - (1 + slowdown) * old) / horizon` is below zero.

    The test takes values of at most 1 and a mean above its threshold, so it is given those over `-(1 + slowdown)`.
    """

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        return bool(settings.max_slowdown)

    def read(self, pairs: Pairs) -> Reading:
        verdict, used = self._test.read(self._values(pairs))
        return Reading(
            verdict, len(pairs.candidate) if verdict == "inconclusive" else int(both_succeed(*pairs)[used - 1]) + 1
        )

    def more_needed(self, pairs: Pairs) -> int | None:
        more = self._test.more_needed(values := self._values(pairs))
        return more and round(more * len(pairs.candidate) / len(values))

    def sentence(self, pairs: Pairs, verdict: Verdict) -> str:
        bar = f"the limit of {self.settings.max_slowdown:g}%"
        if not len(both_succeed(*pairs)):
            return f"no seed had two successes, so its cycle time cannot be held to {bar}"
        return {
            "accept": f"a slowdown beyond {bar} is ruled out at alpha {self.accept_alpha:.3g}",
            "reject": f"it shows a slowdown beyond {bar}",
            "inconclusive": f"its slowdown is too close to {bar} to call",
        }[verdict]

    @property
    def _allowed(self) -> float:
        return 1 + self.settings.max_slowdown / 100

    @property
    def _test(self) -> MeanTest:
        return MeanTest(-1 / self._allowed, 0.0, self.accept_alpha, self.reject_alpha)

    def _values(self, pairs: Pairs) -> np.ndarray:
        rows = both_succeed(*pairs)
        return np.asarray((pairs.reference.steps[rows] - pairs.candidate.steps[rows] / self._allowed) / self.horizon)
