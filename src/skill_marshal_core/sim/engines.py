"""Picks an engine for a task, and keeps the ones in use warm."""

from __future__ import annotations

import importlib.util
import logging
from typing import Literal, NamedTuple, get_args

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.sim.engine import Engine, usable_cores
from skill_marshal_core.tasks.spec import Task

EngineName = Literal["auto", "stock", "native", "warp"]

_LOG = logging.getLogger("skill_marshal.sim")


class Choice(NamedTuple):
    """An engine, and one sentence on why it is the one."""

    engine: Engine
    reason: str


class Engines:
    """The engines of one process. Simulators are imported only when one is chosen."""

    def __init__(self, workers: int = 0) -> None:
        """`workers` is the number of cores to use, or 0 for all."""
        self.workers = workers or usable_cores()
        self._open: dict[str, Engine] = {}

    def choose(self, name: str, task: Task, episodes: int) -> Choice:
        """The engine for a comparison whose runs have up to `episodes` each. Use it for both arms."""
        if name not in get_args(EngineName):
            raise MarshalError(Code.BAD_PARAMETER, unknown("engine", name, get_args(EngineName)))
        if importlib.util.find_spec("mujoco") is None:
            raise MarshalError(Code.UNAVAILABLE, 'no simulator is installed; run pip install ".[sim]" in a clone')
        from skill_marshal_core.sim.scene.store import unsupported

        if name == "stock":
            chosen, reason = "stock", "it was asked for"
        elif (obstacle := unsupported(task)) is not None:
            chosen, reason = "stock", obstacle
        else:
            chosen, reason = "native", "it was asked for" if name == "native" else "it is the fastest on a CPU"
        level = logging.INFO if name in ("auto", chosen) else logging.WARNING
        _LOG.log(level, "running %s on %s: %s", task.name, chosen, reason)
        return Choice(self._engine(chosen), reason)

    def _engine(self, name: str) -> Engine:
        if name not in self._open:
            if name == "stock":
                from skill_marshal_core.sim.stock.engine import StockEngine

                self._open[name] = StockEngine(self.workers)
            else:
                from skill_marshal_core.sim.native.engine import NativeEngine

                self._open[name] = NativeEngine(self.workers)
        return self._open[name]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def __enter__(self) -> Engines:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
