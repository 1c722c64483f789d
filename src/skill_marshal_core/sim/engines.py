"""Picks an engine for a task, and keeps the ones in use warm."""

from __future__ import annotations

import importlib.util
import logging
from typing import NamedTuple, get_args

from skill_marshal_core._moved import keep_old_names
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.sim.choice import GpuOffer, decide
from skill_marshal_core.sim.engine import Engine, usable_cores
from skill_marshal_core.sim.engine_names import EngineName
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.sim.warp.qualification import Qualifier
from skill_marshal_core.sim.warp.witness import candidates
from skill_marshal_core.tasks.spec import Task

WARP_EPISODES_PER_CORE = 32
"""Under this many episodes for each core, `native` is expected to finish first. See `docs/gpu.md`."""

_LOG = logging.getLogger("skill_marshal.sim")


def require_simulator() -> None:
    if importlib.util.find_spec("mujoco") is None:
        raise MarshalError(Code.UNAVAILABLE, "no simulator is installed; run 'pip install .' on Python 3.11 or 3.12")


def task_of(work: Task | Program) -> Task:
    return work.task if isinstance(work, Program) else work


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
        self._qualifier = Qualifier(gpu.DEVICE, self.workers)

    def choose(self, name: str, task: Task | Program, episodes: int) -> Choice:
        """The engine for a comparison whose runs have up to `episodes` each. Use it for both arms.

        Args:
            task: The task, or a program that will run on it. With a program, `auto` can qualify a task that has
                no expert for the GPU.
        """
        if name not in get_args(EngineName):
            raise MarshalError(Code.BAD_PARAMETER, unknown("engine", name, get_args(EngineName)))
        if task_of(task).simulator == "robosuite":
            require_simulator()
        chosen, world, reason = decide(name, task_of(task), lambda: self.gpu_offer(task, episodes))
        engine = self._engine(chosen)
        level = logging.INFO if name in ("auto", chosen) else logging.WARNING
        how = "; it is batched" if world == "batched" else ""
        _LOG.log(level, "running %s on %s%s: %s%s", task_of(task).name, self._whose, chosen, reason, how)
        return Choice(engine, reason)

    def gpu_offer(self, task: Task | Program, episodes: int) -> GpuOffer:
        """Whether this machine's GPU should run `episodes` of a task that `warp` supports."""
        if (obstacle := self._why_not_warp(task, episodes)) is not None:
            return GpuOffer(False, obstacle)
        return GpuOffer(True, f"the {gpu.gpu_name()} is the fastest for {episodes:,} episodes")

    def _engine(self, name: str) -> Engine:
        if name not in self._open:
            self._open[name] = self._start(name)
        return self._open[name]

    def _why_not_warp(self, work: Task | Program, episodes: int) -> str | None:
        """Why `auto` should not use the GPU, or None.

        The cheap questions come first. The last two start the compile and the qualification, in the background.
        """
        if gpu.gpu_name() is None:
            return gpu.why_no_gpu()
        if episodes < (enough := WARP_EPISODES_PER_CORE * self.workers):
            return f"the GPU pays only from {enough:,} episodes"
        if obstacle := gpu.why_no_gpu():
            return obstacle
        task = task_of(work)
        try:
            compilation = self._compilers[gpu.DEVICE].pending(task)
        except MarshalError as error:
            return error.message
        if compilation and compilation.failure:
            return compilation.failure
        standing = self._qualifier.standing(task, candidates(task, work if isinstance(work, Program) else None))
        if not standing.passed:
            return standing.reason
        return None if compilation is None else "the GPU's kernels are still being compiled"

    def _start(self, name: str) -> Engine:
        if name == "stock":
            from skill_marshal_core.sim.stock.engine import StockEngine

            return StockEngine(self.workers)
        if name == "gymnasium":
            from skill_marshal_core.sim.gym.engine import GymnasiumEngine

            return GymnasiumEngine(self.workers)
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


keep_old_names(__name__)
