"""Runs the arms of one composition along one stream of seeds, and the phases that they have in common only once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.evaluation.matchups import program_key
from skill_marshal_core.evaluation.pool import Prefix
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.sim.engine import Engine


def fork_phase(one: Program, other: Program) -> int:
    """The phase before whose first action two programs' episodes on a seed are the same. It is 0 if they share none.

    A phase's conditions are tested at the hand-over to it, so they belong with the phase before. A snapshot has no
    last action and no count of retries, so there is no fork at a phase that repeats the one, or after one that jumps.
    """

    def steps(program: Program) -> Iterator[tuple[object, ...]]:
        for phase, then in itertools.pairwise(program.composition.phases):
            if phase.jumps or (then.on_failure and then.preconditions):
                return
            terms = phase.model_dump(exclude={"name", "skill"})
            yield phase.skill and program.ecms[phase.skill].id, terms, then.preconditions, then.invariants

    same = [mine == theirs for mine, theirs in zip(steps(one), steps(other), strict=False)]
    fork = [*same, False].index(False) if one.task == other.task else 0
    while fork and (one.repeats_action(fork) or other.repeats_action(fork)):
        fork -= 1
    return fork


def run_forked(
    prober: Prober,
    engine: Engine,
    program: Program,
    seeds: np.ndarray,
    parent: tuple[int, Prefix],
    snapshot_at: Collection[int],
) -> Prefix:
    """The episodes of `program`, as they would be if each ran whole, and snapshots at the phases in `snapshot_at`.

    Args:
        parent: Its `fork_phase` with another program, and what that has run on these seeds or the first of them.
    """
    fork, (known, snapshots) = parent
    ties = known[(known.phase >= 0) & (known.phase < fork) & ~known.broken]
    # Only one of the two programs may jump, and so keep `visited`. Neither jumps before the fork.
    ties = replace(ties, visited=((2 << ties.phase) - 1) * (ties.steps > 0) * program.composition.jumps)
    snapshots = snapshots[np.isin(snapshots.seeds, seeds)]
    resumed = snapshots.at(fork)
    whole = seeds[~np.isin(seeds, np.concatenate([ties.seeds, resumed.seeds]))]
    prober.advance(len(ties))
    inherited = snapshots[~np.isin(snapshots.seeds, whole)].at(*(phase for phase in snapshot_at if phase < fork))
    parts = [Prefix(ties, inherited)]
    parts += [Prefix(*prober.simulate(engine, program, each, snapshot_at)) for each in (resumed, whole) if len(each)]
    episodes, snapshots = functools.reduce(Prefix.followed_by, parts)
    row_of = {seed: row for row, seed in enumerate(episodes.seeds)}
    return Prefix(episodes[np.array([row_of[seed] for seed in seeds])], snapshots)


class Arms:
    """The programs that are compared on one composition, and what each has run of their stream.

    Attributes:
        prefixes: By `program_key`.
    """

    def __init__(self, stream: str, programs: Sequence[Program], prefixes: Mapping[str, Prefix]) -> None:
        self.stream, self._programs = stream, {program_key(each): each for each in programs}
        self.prefixes = {key: prefixes.get(key, Prefix()) for key in self._programs}

    def extend(self, prober: Prober, engine: Engine, program: Program, total: int) -> None:
        """Brings `program` to `total` episodes, from the arm that has run them and shares the most with it."""
        key = program_key(program)
        done = len(self.prefixes[key].episodes)
        if done >= total:
            return
        seeds = stream_seeds(self.stream, done, total)
        forks = {each: fork_phase(program, other) for each, other in self._programs.items() if each != key}
        ahead = [each for each in forks if len(self.prefixes[each].episodes) > done]
        closest = max(ahead, key=forks.__getitem__, default=key)
        known, snapshots = self.prefixes[closest]
        parent = forks.get(closest, 0), Prefix(known[done:total], snapshots)
        wanted = {fork for each, fork in forks.items() if fork and len(self.prefixes[each].episodes) < total}
        if cached := prober.recall(engine, program, seeds):
            more = Prefix(cached)
        else:
            more = run_forked(prober, engine, program, seeds, parent, wanted)
            prober.remember(engine, program, more.episodes)
        self.prefixes[key] = self.prefixes[key].followed_by(more)

    def drop_snapshots(self, total: int) -> None:
        """Frees the snapshots of the first `total` seeds, once every arm that goes on has run those."""
        for key, (episodes, snapshots) in self.prefixes.items():
            self.prefixes[key] = Prefix(episodes, snapshots[np.isin(snapshots.seeds, episodes.seeds[total:])])
