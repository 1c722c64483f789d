"""The episodes of one attempt: those that were stored or precomputed, and those that it runs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skill_marshal_core.composition.failures import gather
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.evaluation.criteria.base import Pairs
from skill_marshal_core.evaluation.evidence import Arm, Comparison
from skill_marshal_core.evaluation.forks import Arms
from skill_marshal_core.evaluation.matchups import Case, Matchup, program_key
from skill_marshal_core.evaluation.pool import Prefix
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.rule import only_outcomes
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.software import software_of


class AttemptRuns:
    """Each program's episodes so far. An extension starts from the outcomes of the `stored` comparisons.

    Attributes:
        stored: The most pairs that one of those has.
    """

    def __init__(
        self, case: Case, matchups: Sequence[Matchup[Program]], prober: Prober, stored: Sequence[Comparison]
    ) -> None:
        self._prober, self._max_pairs = prober, case.settings.max_pairs
        self._used = {**case.proposal.engines, **{each.candidate.composition.task.id: each.engine for each in stored}}
        self._engines: dict[str, Engine] = {}
        self._stored = [arm for each in stored for arm in (each.reference, each.candidate)]
        self._stored.sort(key=lambda arm: len(arm.outcomes))
        self.stored = len(self._stored[-1].outcomes) if stored else 0
        self._arms: dict[str, Arms] = {}
        for title, subject in {matchup.title: matchup.subject for matchup in matchups}.items():
            programs = [side for m in matchups if m.title == title for side in (m.reference, m.candidate)]
            stream, pool = case.proposal.stream_of(subject), case.pools.get(subject)
            seeds = stream_seeds(stream, 0, self.stored)
            known = {
                arm.lineup.key: Prefix(
                    only_outcomes(np.array(list(arm.outcomes)) == "1", seeds[: len(arm.outcomes)], arm.steps)
                )
                for arm in self._stored
            }
            engine = self.engine(programs[0]).name
            references = [each for each in programs if pool and program_key(each) in pool.prefixes]
            if pool and (pool.stream, pool.engine, pool.software) == (stream, engine, software_of(references, engine)):
                ready = {key: Prefix(each[: self._max_pairs], saved) for key, (each, saved) in pool.prefixes.items()}
                known = {**ready, **known}
            self._arms[title] = Arms(stream, programs, known)

    def engine(self, program: Program) -> Engine:
        task = program.task
        if task.id not in self._engines:
            self._engines[task.id] = self._prober.attempt_engine(program, self._max_pairs, self._used.get(task.id))
        return self._engines[task.id]

    def extend(self, matchups: Sequence[Matchup[Program]], total: int) -> None:
        """Brings both arms of each of `matchups` to `total` episodes, the references first."""
        sides = [(m.title, m.reference) for m in matchups] + [(m.title, m.candidate) for m in matchups]
        for title, program in sides:
            self._arms[title].extend(self._prober, self.engine(program), program, total)
        for arms in self._arms.values():
            arms.drop_snapshots(total)

    def known(self, title: str, *programs: Program) -> list[Episodes]:
        """The episodes of each program in the matchups of `title`. Those from a pool go further."""
        return [self._arms[title].prefixes[program_key(program)].episodes for program in programs]

    def paired(self, title: str, reference: Program, candidate: Program) -> Pairs:
        pairs = Pairs(*self.known(title, reference, candidate))
        return pairs.first(min(map(len, pairs)))

    def with_stored(self, comparison: Comparison) -> Comparison:
        """`comparison` with the peaks, phases and failures of the stored episodes, which it has not seen."""
        arms = {side: self._with_stored(getattr(comparison, side)) for side in ("reference", "candidate")}
        return comparison.model_copy(update=arms)

    def _with_stored(self, arm: Arm) -> Arm:
        within = [old for old in self._stored if old.lineup == arm.lineup and len(old.outcomes) <= len(arm.outcomes)]
        if not within:
            return arm
        old = within[-1]
        peaks = {k: max(getattr(arm, k), getattr(old, k)) for k in ("peak_force", "peak_speed", "longest_success")}
        reached = {name: count + old.reached[name] for name, count in arm.reached.items()}
        failures = gather((each.phase, each.cause, each.seeds) for each in (*old.failures, *arm.failures))
        return arm.model_copy(update={**peaks, "reached": reached, "failures": failures})
