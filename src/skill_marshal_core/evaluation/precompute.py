"""Keeps a pool of episodes for each deployed composition. `docs/method.md` says why they are as good as fresh."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation import stream
from skill_marshal_core.evaluation.forks import fork_phase, run_forked
from skill_marshal_core.evaluation.matchups import Case, Lineup, lineup, subjects_using
from skill_marshal_core.evaluation.pool import Pool, Prefix
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.anchors import current_anchors
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Release
from skill_marshal_core.sim.software import software_of

MAX_BYTES = 256 << 20
"""No pool grows once all of them hold this much."""
SLICE = {"stock": 4, "native": 64, "warp": 8192, "gymnasium": 16}
"""The episodes that are added at a time. A proposal that interrupts them loses no others."""
_RECENT_EPISODES = 1000


class Growth(NamedTuple):
    """The `job` that gives the next slice of a composition's `pool`, or None if it may not have one."""

    name: str
    pool: Pool
    job: Callable[[Prober], Pool | None]


def most_used(library: Library) -> list[str]:
    """The deployed compositions, by how often the robot has lately run them, and then by the last proposal."""
    ledger = library.ledger
    release, last, use = ledger.live(), ledger.last_proposal(), ledger.recent_use(_RECENT_EPISODES)
    proposed = subjects_using(library.objects, release, list(last.files()) if last else [])
    return sorted(release.compositions, key=lambda name: (-use.get(name, 0), name not in proposed))


class Pools:
    """The pools of a governor, which exist only in its memory. Thread-safe.

    Whether a pool is used never depends on what is in it: one is dropped only when its references change. A claim
    comes from inside a transaction, so the ledger is never read with this lock held.
    """

    def __init__(self, library: Library) -> None:
        self._library, self._lock = library, threading.Lock()
        self._pools: dict[str, Pool] = {}
        self._references: dict[str, list[Lineup]] = {}
        self._stuck: set[str] = set()
        self._made_for: object = None

    def counts(self) -> dict[str, int]:
        """The episodes that are ready, for each deployed composition."""
        self._follow_release()
        with self._lock:
            return {name: self._pools[name].episodes if name in self._pools else 0 for name in self._references}

    def claim(self, name: str) -> Pool | None:
        """Takes a composition's pool, whole and however full. Its next one has a new stream."""
        with self._lock:
            self._stuck.discard(name)
            return self._pools.pop(name, None)

    def claiming(self, open_case: Callable[[Callable[[str], str | None]], Case]) -> Case:
        """The case that `open_case` gives, with the pools that it claimed. They are used up even if it fails.

        It is passed a function that claims a composition's pool and gives its stream, the same if asked again.
        """
        claimed: dict[str, Pool] = {}

        def claim(name: str) -> str | None:
            if pool := claimed.get(name) or self.claim(name):
                claimed[name] = pool
            return pool.stream if pool else None

        return dataclasses.replace(open_case(claim), pools=claimed)

    def next_growth(self, settings: Settings) -> Growth | None:
        """The work on the most used pool that has fewer episodes than `precompute`, or None."""
        short = {name for name, count in self.counts().items() if count < settings.precompute} - self._stuck
        release = self._library.ledger.live() if short else Release()
        for name in most_used(self._library) if short else ():
            with self._lock:
                has_room = sum(each.size for each in self._pools.values()) < MAX_BYTES
                if has_room and name in short and (references := self._references.get(name)):
                    empty = Pool(stream.new_stream(), "", {each.key: Prefix() for each in references})
                    pool = self._pools.setdefault(name, empty)
                    job = _Slice(self._library.objects, release, references, settings, *pool[:2], pool.episodes)
                    return Growth(name, pool, job)
        return None

    def grow(self, growth: Growth, more: Pool | None) -> None:
        """Adds the result of a job, unless its pool has gone. None says that it failed, and the pool stays as it is."""
        grown = more and growth.pool.followed_by(more)
        with self._lock:
            if self._pools.get(growth.name) is not growth.pool:
                return
            if grown is None:
                self._stuck.add(growth.name)
            else:
                self._pools[growth.name] = grown

    def _follow_release(self) -> None:
        ledger, objects = self._library.ledger, self._library.objects
        release, anchors = ledger.live(), current_anchors(ledger)
        if self._made_for == (release.generation, anchors):
            return
        references: dict[str, list[Lineup]] = {name: [] for name in release.compositions}
        for name in references:
            # A damaged library is reported elsewhere, and must not keep `status` from answering.
            with contextlib.suppress(MarshalError):
                sources = (release, ledger.release(anchors.get(name, release.generation)))
                found = [lineup(objects, name, release, source) for source in sources]
                references[name] = list({each.key: each for each in found}.values())
        with self._lock:
            kept = {name for name, each in references.items() if each == self._references.get(name)}
            self._pools = {name: pool for name, pool in self._pools.items() if name in kept}
            self._references, self._stuck = references, self._stuck & kept
            self._made_for = (release.generation, anchors) if all(references.values()) else None


@dataclasses.dataclass(frozen=True)
class _Slice:
    """The job that runs a pool's episodes from number `start` on, with a snapshot at each phase.

    Attributes:
        references: The incumbent, and then the anchor if it differs. That forks from the incumbent.
        engine: The one that ran the earlier slices, if there were any.
    """

    objects: ObjectStore
    release: Release
    references: list[Lineup]
    settings: Settings
    stream: str
    engine: str
    start: int

    def __call__(self, prober: Prober) -> Pool | None:
        programs = {each.key: each.load(self.objects) for each in self.references}
        if any(program.shared for program in programs.values()):
            return None
        if not self.start:
            self._cache_atomic_pairs(prober)
        first, incumbent = next(iter(programs.items()))
        engine = prober.attempt_engine(incumbent, self.settings.max_pairs, self.engine or None)
        stop = min(self.start + SLICE[engine.name], self.settings.precompute)
        seeds, prefixes = stream.stream_seeds(self.stream, self.start, stop), dict[str, Prefix]()
        for key, program in programs.items():
            parent = fork_phase(incumbent, program), prefixes.get(first, Prefix())
            phases = range(1, len(program.composition.phases))
            prefixes[key] = run_forked(prober, engine, program, seeds, parent, phases)
        return Pool(self.stream, engine.name, prefixes, software_of(programs.values(), engine.name))

    def _cache_atomic_pairs(self, prober: Prober) -> None:
        """Runs the incumbents' side of the atomic pairs that come before a verdict. Their seeds are public."""
        seeds = self.settings.first_seed + np.arange(self.settings.atomic_pairs)
        for skill in self.references[0].ecms:
            alone = lineup(self.objects, skill, self.release).load(self.objects)
            prober.run(prober.engine_for(alone.task, len(seeds)), alone, seeds)
