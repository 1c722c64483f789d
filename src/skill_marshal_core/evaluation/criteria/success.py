"""The criteria on success: against the reference, and against a minimum rate."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from skill_marshal_core.evaluation.criteria.base import Criterion, Pairs, Reading
from skill_marshal_core.evaluation.evidence import differences
from skill_marshal_core.stats.sequential import MeanTest, Verdict, paired_test


class _MeanCriterion(Criterion):
    """A sequential test of the mean of one number a pair."""

    @property
    @abstractmethod
    def test(self) -> MeanTest: ...

    @abstractmethod
    def values(self, pairs: Pairs) -> np.ndarray: ...

    def read(self, pairs: Pairs) -> Reading:
        return Reading(*self.test.read(self.values(pairs)))

    def more_needed(self, pairs: Pairs) -> int | None:
        return self.test.more_needed(self.values(pairs))


class NoLoss(_MeanCriterion):
    """The candidate succeeds at most `tau` points less often than the reference."""

    @property
    def test(self) -> MeanTest:
        return paired_test(self.settings.tau / 100, self.accept_alpha, self.reject_alpha)

    def values(self, pairs: Pairs) -> np.ndarray:
        return differences(*pairs)

    def sentence(self, pairs: Pairs, verdict: Verdict) -> str:
        bar = f"the tolerance of {self.settings.tau:g} points"
        return {
            "accept": f"a loss beyond {bar} is ruled out at alpha {self.accept_alpha:.3g}",
            "reject": f"it shows a loss beyond {bar}",
            "inconclusive": f"it is too close to {bar} to call",
        }[verdict]


class MinimumSuccess(_MeanCriterion):
    """The candidate succeeds more often than `min_success`, so that nothing against nothing never passes."""

    uses_reference = False

    @property
    def test(self) -> MeanTest:
        return MeanTest(0, self.settings.min_success / 100, self.accept_alpha, self.reject_alpha)

    def values(self, pairs: Pairs) -> np.ndarray:
        return pairs.candidate.success.astype(np.int64)

    def sentence(self, pairs: Pairs, verdict: Verdict) -> str:
        where = {"accept": "above", "reject": "under", "inconclusive": "too close to"}[verdict]
        return f"it is {where} the minimum success rate of {self.settings.min_success:g}%"
