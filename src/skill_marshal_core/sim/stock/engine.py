"""The `stock` engine, which runs robosuite's own episodes with one process a core."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.pool import EpisodePool
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.driver import Driver


class StockEngine(Engine):
    """Runs any robosuite task, robot and controller."""

    name = "stock"

    def __init__(self, workers: int) -> None:
        self._pool = EpisodePool(StockWorld, workers)

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        return self._pool.run(driver, seeds, progress, stop_early)

    def close(self) -> None:
        self._pool.close()
