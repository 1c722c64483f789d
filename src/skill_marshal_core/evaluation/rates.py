"""Measures how often a release succeeds under two versions of a task, for `revise`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.matchups import Lineup
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Record
from skill_marshal_core.sim.simulators import check_task


class Rate(Record):
    """A lineup's successes on the fixed seeds. `error` says why it could not be run."""

    successes: int = 0
    episodes: int = 0
    error: str = ""

    def __str__(self) -> str:
        return f"no episode (it cannot run: {self.error})" if self.error else f"{self.successes} of {self.episodes}"


def measure_rates(
    objects: ObjectStore, old: Sequence[Lineup], new: Sequence[Lineup], settings: Settings, prober: Prober
) -> dict[str, Rate]:
    """The rate of each lineup, by its key. The new task must run; that the old one does not may be why it goes."""
    seeds = settings.first_seed + np.arange(settings.episodes)

    def rate(lineup: Lineup) -> Rate:
        program = lineup.load(objects)
        episodes = prober.run(prober.engine_for(program, len(seeds)), program, seeds)
        return Rate(successes=episodes.successes, episodes=len(seeds))

    prober.begin("episodes under both tasks", len(seeds) * (len(old) + len(new)))
    check_task(new[0].composition.task)
    rates = {lineup.key: rate(lineup) for lineup in new}
    for lineup in old:
        try:
            rates[lineup.key] = rate(lineup)
        except MarshalError as error:
            rates[lineup.key] = Rate(error=error.message)
    return rates
