"""The `gymnasium` engine, which steps a batch of environments on each core."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.gym.survey import examine
from skill_marshal_core.sim.gym.world import GymnasiumWorld, best_batch
from skill_marshal_core.sim.pool import EpisodePool
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.tasks.driver import Driver


class GymnasiumEngine(Engine):
    """Runs any Gymnasium task that passes its trial, adopted or not."""

    name = "gymnasium"

    def __init__(self, workers: int) -> None:
        self._pool = EpisodePool(GymnasiumWorld, workers)

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        batch = best_batch(examine(driver.task).described["seconds_to_make"])
        return self._pool.run(driver, seeds, progress, stop_early, batch)

    def close(self) -> None:
        self._pool.close()
