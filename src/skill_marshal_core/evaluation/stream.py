"""An attempt's secret stream of seeds, and the episodes that have been run along it."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Sequence

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.evaluation.criteria.base import Pairs
from skill_marshal_core.evaluation.evidence import Arm, Comparison
from skill_marshal_core.evaluation.matchups import Case, program_key
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.rule import only_outcomes
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.episodes import Episodes


def new_stream() -> str:
    return secrets.token_hex(16)


def stream_seeds(stream: str, start: int, stop: int) -> np.ndarray:
    """Independent seeds from 2^52 to 2^53, which any JSON reader holds exactly."""
    digests = (hashlib.sha256(f"{stream}:{number}".encode()).hexdigest() for number in range(start, stop))
    return np.array([2**52 + int(text[:13], 16) for text in digests], np.int64)


class StreamRuns:
    """Each program's episodes so far. An extension starts from the outcomes of the `stored` comparisons.

    Attributes:
        stored: The most pairs that one of those has.
    """

    def __init__(self, case: Case, prober: Prober, stored: Sequence[Comparison]) -> None:
        self._prober, self._stream, self._max_pairs = prober, case.proposal.stream, case.settings.max_pairs
        self._used = {**case.proposal.engines, **{each.candidate.composition.task.id: each.engine for each in stored}}
        self._engines: dict[str, Engine] = {}
        self._arms = [arm for each in stored for arm in (each.reference, each.candidate)]
        self._arms.sort(key=lambda arm: len(arm.outcomes))
        self.stored = len(self._arms[-1].outcomes) if stored else 0
        seeds = stream_seeds(self._stream, 0, self.stored)
        self._episodes = {
            arm.lineup.key: only_outcomes(np.array(list(arm.outcomes)) == "1", seeds[: len(arm.outcomes)])
            for arm in self._arms
        }

    def engine(self, program: Program) -> Engine:
        task = program.task
        if task.id not in self._engines:
            self._engines[task.id] = self._prober.attempt_engine(task, self._max_pairs, self._used.get(task.id))
        return self._engines[task.id]

    def extend(self, program: Program, total: int) -> None:
        before = self._so_far(program)
        if len(before) < total:
            more = self._prober.run(self.engine(program), program, stream_seeds(self._stream, len(before), total))
            self._episodes[program_key(program)] = Episodes.join([before, more])

    def paired(self, reference: Program, candidate: Program) -> Pairs:
        pairs = Pairs(self._so_far(reference), self._so_far(candidate))
        return pairs.first(min(map(len, pairs)))

    def with_stored(self, comparison: Comparison) -> Comparison:
        """`comparison` with the peaks and the phases of the stored episodes, of which it has seen only the outcomes."""
        arms = {side: self._with_stored(getattr(comparison, side)) for side in ("reference", "candidate")}
        return comparison.model_copy(update=arms)

    def _with_stored(self, arm: Arm) -> Arm:
        within = [old for old in self._arms if old.lineup == arm.lineup and len(old.outcomes) <= len(arm.outcomes)]
        if not within:
            return arm
        old = within[-1]
        peaks = {k: max(getattr(arm, k), getattr(old, k)) for k in ("peak_force", "peak_speed", "longest_success")}
        return arm.model_copy(update={**peaks, "reached": {k: n + old.reached[k] for k, n in arm.reached.items()}})

    def _so_far(self, program: Program) -> Episodes:
        return self._episodes.get(program_key(program), only_outcomes(np.zeros(0, bool)))
