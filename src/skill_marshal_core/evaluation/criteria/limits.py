"""The criterion that no episode passes a limit on force, speed or duration, or gives a NaN action."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from skill_marshal_core.evaluation.criteria.base import Criterion, Pairs, Reading
from skill_marshal_core.evaluation.evidence import broken_reason
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.stats.sequential import Verdict


class Limits(Criterion):
    """It fails at the first episode of the candidate that breaks one."""

    is_veto = True

    def read(self, pairs: Pairs) -> Reading:
        over = [values > limit for _, _, values, limit in self._limits(pairs.candidate)]
        breaches = np.flatnonzero(np.any([pairs.candidate.broken, *over], axis=0))
        return Reading("reject", int(breaches[0]) + 1) if len(breaches) else Reading("accept", 0)

    def sentence(self, pairs: Pairs, verdict: Verdict) -> str:
        for what, unit, values, limit in self._limits(pairs.candidate):
            if values[-1] > limit:
                peak, seed = f"{what} of {values[-1]:.4g} {unit}", pairs.candidate.seeds[-1]
                return f"{self.subject} reaches {peak} on seed {seed}, over the limit of {limit:g} {unit}"
        return broken_reason(self.subject, pairs.candidate) or "it keeps within the limits"

    def _limits(self, episodes: Episodes) -> Iterator[tuple[str, str, np.ndarray, float]]:
        for what, unit, values, limit in (
            ("a contact force", "N", episodes.peak_force, self.settings.max_force),
            ("a hand speed", "m/s", episodes.peak_speed, self.settings.max_speed),
            ("a duration", "s", episodes.steps * episodes.success / self.rate, self.settings.max_duration),
        ):
            if limit:
                yield what, unit, values, limit
