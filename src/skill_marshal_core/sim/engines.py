"""Picks an engine for a task, and keeps the ones in use warm."""

from __future__ import annotations

import importlib.util
import logging
from typing import Literal, NamedTuple, get_args

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.sim.choice import GpuOffer, decide
from skill_marshal_core.sim.engine import Engine, usable_cores
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.tasks.spec import Task

EngineName = Literal["auto", "stock", "native", "warp"]

WARP_EPISODES_PER_CORE = 32
"""Under this many episodes for each core, `native` is expected to finish first. See `docs/gpu.md`."""
WARP_AGREES = frozenset({"TwoArmPegInHole", "Lift", "Stack"})
"""The environments on which MuJoCo Warp was found within 3 points of `native`. `auto` sends it no other."""

_LOG = logging.getLogger("skill_marshal.sim")


def require_simulator() -> None:
    if importlib.util.find_spec("mujoco") is None:
        raise MarshalError(Code.UNAVAILABLE, "no simulator is installed; run 'pip install .' on Python 3.11 or 3.12")


class Choice(NamedTuple):
    """An engine, and one sentence on why it is the one."""

    engine: Engine
    reason: str


class Engines:
    """Chooses, starts and keeps the engines of one process. Simulators are imported only when one is chosen."""

    _whose = ""
    """What the log puts before an engine's name."""

    def __init__(self, workers: int = 0) -> None:
        """Prepares to run on `workers` cores, or with 0 on all."""
        self.workers = workers or usable_cores()
        self._open: dict[str, Engine] = {}
        self._compilers = {device: Compiler(device, self.workers) for device in (gpu.DEVICE, "cpu")}

    def choose(self, name: str, task: Task, episodes: int) -> Choice:
        """The engine for a comparison whose runs have up to `episodes` each. Use it for both arms."""
        if name not in get_args(EngineName):
            raise MarshalError(Code.BAD_PARAMETER, unknown("engine", name, get_args(EngineName)))
        require_simulator()
        chosen, _, reason = decide(name, task, lambda: self.gpu_offer(task, episodes))
        engine = self._engine(chosen)
        level = logging.INFO if name in ("auto", chosen) else logging.WARNING
        _LOG.log(level, "running %s on %s%s: %s", task.name, self._whose, chosen, reason)
        return Choice(engine, reason)

    def gpu_offer(self, task: Task, episodes: int) -> GpuOffer:
        """Whether this machine's GPU should run `episodes` of a task that `warp` supports."""
        if (obstacle := self._why_not_warp(task, episodes)) is not None:
            return GpuOffer(False, obstacle)
        return GpuOffer(True, f"the {gpu.gpu_name()} is the fastest for {episodes:,} episodes")

    def _engine(self, name: str) -> Engine:
        if name not in self._open:
            self._open[name] = self._start(name)
        return self._open[name]

    def _why_not_warp(self, task: Task, episodes: int) -> str | None:
        """Why `auto` should not use the GPU, or None.

        The cheap questions come first. The last one starts the compile, which then runs in the background.
        """
        if gpu.gpu_name() is None:
            return gpu.why_no_gpu()
        if task.environment not in WARP_AGREES:
            return f"warp has not been shown to be within 3 points of native on {task.environment}"
        if episodes < (enough := WARP_EPISODES_PER_CORE * self.workers):
            return f"the GPU pays only from {enough:,} episodes"
        if obstacle := gpu.why_no_gpu():
            return obstacle
        try:
            compilation = self._compilers[gpu.DEVICE].pending(task)
        except MarshalError as error:
            return error.message
        return None if compilation is None else compilation.failure or "the GPU's kernels are still being compiled"

    def _start(self, name: str) -> Engine:
        if name == "stock":
            from skill_marshal_core.sim.stock.engine import StockEngine

            return StockEngine(self.workers)
        if name == "native":
            from skill_marshal_core.sim.native.engine import NativeEngine

            return NativeEngine(self.workers)
        if missing := gpu.missing_packages():
            raise MarshalError(Code.UNAVAILABLE, f"the warp engine needs {', '.join(missing)}; {gpu.INSTALL_HINT}")
        if obstacle := gpu.why_no_gpu():
            _LOG.warning("warp runs on the CPU, where it is far slower than native: %s", obstacle)
        from skill_marshal_core.sim.warp.engine import WarpEngine

        return WarpEngine(self._compilers["cpu" if obstacle else gpu.DEVICE])

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def __enter__(self) -> Engines:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
