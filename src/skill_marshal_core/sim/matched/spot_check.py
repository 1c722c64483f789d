"""Checks some of a probe's batched episodes against robosuite, in the very states that they went through.

Nothing is simulated twice: the states are recorded as the episodes run.
"""

from __future__ import annotations

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.matched.recording import RecordedWorld, Trajectory
from skill_marshal_core.sim.rollout import World
from skill_marshal_core.tasks.driver import Driver

if TYPE_CHECKING:
    from skill_marshal_core.sim.matched.reference import Reference

ONE_IN = 33
"""About 3%. It shares no factor with the number of variants, so seeds in a row have every model checked in turn."""
_SEARCHED, _STRIDE = 32, 5
"""Until a probe has a success, this many of its episodes are searched for one, at steps this far apart."""
_KEPT_PROBES = 64


@dataclass
class _Probe:
    """How many episodes one driver has begun and has had searched, and the outcomes of those that passed a check."""

    begun: int = 0
    searched: int = 0
    endings: set[bool] = field(default_factory=set)


class SpotChecks:
    """The spot checks of one engine. Thread-safe.

    A probe is all the episodes of one driver, in however many batches. Its first episode and every 33rd after it are
    checked, and so are its first success and its first failure. A goal that never holds would leave that to luck, so
    the first episode of each batch that robosuite seems to judge otherwise is checked too.

    Attributes:
        checked: The number of episodes that have been checked.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._probes: dict[int, tuple[Driver, _Probe]] = {}
        self.checked = 0

    def record(self, world: World, driver: Driver, count: int) -> World:
        """The world in which to run a batch of `count` episodes, which is `world` itself if the task has no goal."""
        if not driver.task.goal:
            return world
        with self._lock:
            probe = self._probe(driver)
            due = np.flatnonzero((probe.begun + np.arange(count)) % ONE_IN == 0)
            probe.begun += count
            return RecordedWorld(world, driver.task.horizon, due, spare=len(probe.endings) < 2)

    def review(self, world: World, driver: Driver, episodes: Episodes, unsound: Collection[int] = ()) -> None:
        """Checks the batch that has just run in a world from `record`, except for its `unsound` rows.

        Raises:
            MarshalError: A feature or the goal differs from robosuite's. The message names the seed.
        """
        if not isinstance(world, RecordedWorld):
            return
        from skill_marshal_core.sim.matched.reference import reference_for

        reference = reference_for(driver.task)
        sound = [row for row in np.flatnonzero(episodes.steps).tolist() if row not in unsound]
        doubted = reference.first_doubted(world.last_states(), sound)
        with self._lock:
            probe = self._probe(driver)
            if doubted is None and True not in probe.endings and not episodes.success.any():
                searched = sound[: _SEARCHED - probe.searched]
                probe.searched += len(searched)
                doubted = next((row for row in searched if _is_doubted(reference, world.trajectory(row))), None)
            endings, due = probe.endings, {*world.due, doubted}
            for row in sorted(sound, key=lambda row: row not in due):
                ending = bool(episodes.success[row])
                if row in due or (world.spare and ending not in endings):
                    reference.compare(int(episodes.seeds[row]), world.trajectory(row))
                    endings.add(ending)
                    self.checked += 1

    def _probe(self, driver: Driver) -> _Probe:
        # The entry holds the driver, so that no other can come to have its id.
        entry = self._probes[id(driver)] = self._probes.pop(id(driver), (driver, _Probe()))
        if len(self._probes) > _KEPT_PROBES:
            del self._probes[next(iter(self._probes))]
        return entry[1]


def _is_doubted(reference: Reference, path: Trajectory) -> bool:
    return reference.first_doubted(path, range(_STRIDE, len(path.qpos), _STRIDE)) is not None
