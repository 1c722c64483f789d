"""What a criterion is: one thing that a candidate must show, read from paired episodes in seed order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.stats.sequential import Verdict


class Pairs(NamedTuple):
    """The episodes of a reference and of the candidate, on the same seeds."""

    reference: Episodes
    candidate: Episodes

    def first(self, count: int) -> Pairs:
        return Pairs(self.reference[:count], self.candidate[:count])


class Reading(NamedTuple):
    """A criterion's answer, which is `inconclusive` while it is open, and how many pairs it took."""

    verdict: Verdict
    pairs: int


@dataclass(frozen=True)
class Criterion(ABC):
    """One criterion of one matchup. Once it has passed or failed, further pairs must not change its answer.

    Attributes:
        subject: The composition's name, or the skill's, with the scenario's if there is one.
        horizon: The most control steps in an episode.
        rate: Control steps a second.
        accept_alpha: How often it may pass a candidate that should fail.
        reject_alpha: How often it may fail one that should pass.
        is_veto: It asks for no pairs of its own, and holds unless one of those that the others read breaks it.
        uses_reference: False if it reads only the candidate, and so only in the nominal matchup with the incumbent.
    """

    is_veto: ClassVar[bool] = False
    uses_reference: ClassVar[bool] = True

    settings: Settings
    subject: str
    rate: float
    accept_alpha: float
    reject_alpha: float
    horizon: int = 1

    @classmethod
    def applies(cls, settings: Settings) -> bool:
        return True

    @abstractmethod
    def read(self, pairs: Pairs) -> Reading: ...

    @abstractmethod
    def sentence(self, pairs: Pairs, verdict: Verdict) -> str:
        """What it concluded from the pairs that it read."""

    def more_needed(self, pairs: Pairs) -> int | None:
        """While it is open, roughly how many more pairs it needs; None if no end is in sight."""
        return None
