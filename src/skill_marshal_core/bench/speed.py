"""Measures control steps a second on stock, bare `mj_step`, native and warp, with one driver."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skill_marshal_core.bench.bare import replay
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.engine import Engine, WarmUp, share_out
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.matched.spot_check import SpotChecks
from skill_marshal_core.sim.native.world import DEFAULT_BATCH, NativeWorld
from skill_marshal_core.sim.progress import Progress, Report, counting
from skill_marshal_core.sim.rollout import Moment, Watcher, rollout
from skill_marshal_core.sim.scene.store import unsupported
from skill_marshal_core.sim.warp.gpu import why_no_gpu
from skill_marshal_core.tasks.driver import Driver

FIRST_SEED = 10_000


class Rate(NamedTuple):
    """The work of one run, and the seconds that it took."""

    episodes: int
    steps: int
    seconds: float

    @property
    def per_second(self) -> float:
        return self.steps / self.seconds


@dataclass(frozen=True)
class Speeds:
    """The rates of one driver on each engine.

    The CPU's rates are for one core, in CPU time. The GPU's is by the wall clock.

    Attributes:
        rates: By `stock`, `bare`, `native` and `warp`.
        missing: Why each of those has no rate.
        strayed: The most that bare `mj_step` left native's trajectories in one control step, in `qpos`.
    """

    rates: dict[str, Rate]
    missing: dict[str, str]
    strayed: float | None

    def native_over(self, other: str) -> float | None:
        if {"native", other} <= self.rates.keys():
            return self.rates["native"].per_second / self.rates[other].per_second
        return None


def first_seeds(count: int) -> np.ndarray:
    return FIRST_SEED + np.arange(count)


def require_steps(steps: int) -> int:
    """Refuses episodes that all ended before their first control step, since they measure nothing."""
    if not steps:
        cause = "from the start, a precondition or an invariant does not hold, or the skill emits NaN"
        raise MarshalError(Code.BAD_CONFIG, f"no episode took a control step, so there is nothing to measure: {cause}")
    return steps


def timed(
    engine: Engine, driver: Driver, seeds: np.ndarray, clock: Callable[[], float], progress: Progress | None = None
) -> Rate:
    """Times a whole probe on a warm engine: resets, policy, physics and scoring."""
    engine.warm_up(driver, 1 if engine.name == "stock" else min(len(seeds), DEFAULT_BATCH))
    started = clock()
    episodes = engine.run(driver, seeds, progress)
    return Rate(len(seeds), require_steps(int(episodes.steps.sum())), clock() - started)


def _in_turns(
    driver: Driver, seeds: np.ndarray, stock: Engine, stock_seeds: np.ndarray, progress: Progress
) -> tuple[dict[str, Rate], float]:
    """Times one native worker's probe with any spot checks, its replay under bare `mj_step`, and stock's episodes.

    A shared core's speed can halve from one second to the next, so the three take turns: whenever the
    probe gets ahead, its clock stops while an episode is replayed. Stock's are spread evenly among those.

    Returns:
        Their rates, and how far the replay strayed.
    """
    world, batches = NativeWorld(driver.task), share_out(seeds, 1, DEFAULT_BATCH)
    episodes, replayed = replay(driver, seeds), []
    ahead, paused, checks, stocked = 0, 0.0, SpotChecks(), list[Rate]()

    def run_stock(share: float) -> None:
        while len(stocked) < share * len(stock_seeds):
            started = time.thread_time()
            steps = int(stock.run(driver, stock_seeds[len(stocked), None], progress).steps[0])
            stocked.append(Rate(1, steps, time.thread_time() - started))

    def take_turn(moment: Moment) -> None:
        nonlocal ahead, paused
        stopped, ahead = time.thread_time(), ahead + int(moment.active.sum())
        while ahead > 0:
            replayed.append(next(episodes))
            ahead -= replayed[-1].steps
            progress(1)
        run_stock(len(replayed) / len(seeds))
        paused += time.thread_time() - stopped

    def run(driver: Driver, batch: np.ndarray, watch: Watcher | None) -> int:
        recorded = checks.record(world, driver, len(batch))
        result = rollout(recorded, driver, batch, watch=watch)
        checks.review(recorded, driver, result)
        return int(result.steps.sum())

    stock.warm_up(driver)
    run(WarmUp(driver), batches[0], None)
    started = time.thread_time()
    steps = sum(run(driver, batch, take_turn) for batch in batches)
    native = Rate(len(seeds), require_steps(steps), time.thread_time() - started - paused)
    bare = Rate(len(replayed), sum(each.steps for each in replayed), sum(each.seconds for each in replayed))
    run_stock(1.0)
    whole = Rate(
        len(stocked), require_steps(sum(each.steps for each in stocked)), sum(each.seconds for each in stocked)
    )
    return {"stock": whole, "native": native, "bare": bare}, max(each.strayed for each in replayed)


def measure_speeds(driver: Driver, episodes: int, stock_episodes: int, gpu_episodes: int, report: Report) -> Speeds:
    """Times `driver` on every engine that can run it here.

    Bare `mj_step` replays the very episodes that native runs; stock runs the first few of them.
    """
    task, rates, missing, strayed = driver.task, dict[str, Rate](), {}, None

    def stage(name: str, total: int) -> Progress:
        return counting(report, f"{task.name}: {name}", total)

    with Engines(workers=1) as engines:
        stock = engines.choose("stock", task, stock_episodes).engine
        native, reason = engines.choose("native", task, episodes)
        seeds, few = first_seeds(episodes), first_seeds(stock_episodes)
        if not (obstacle := unsupported(task)):
            progress = stage("stock, native and bare", episodes + stock_episodes)
            rates, strayed = _in_turns(driver, seeds, stock, few, progress)
        else:
            rates["stock"] = timed(stock, driver, few, time.thread_time, stage("stock", stock_episodes))
            if native.name == "native":
                rates["native"] = timed(native, driver, seeds, time.thread_time, stage("native", episodes))
                missing["bare"] = obstacle
            else:
                missing["bare"] = missing["native"] = reason

    if obstacle := missing.get("bare") or why_no_gpu():
        return Speeds(rates, {**missing, "warp": obstacle}, strayed)
    with Engines() as engines:
        warp, reason = engines.choose("warp", task, gpu_episodes)
        if warp.name != "warp":
            return Speeds(rates, {"warp": reason}, strayed)
        # A batch shrinks as its episodes end, and each size records its CUDA graph on first use.
        warp.run(driver, first_seeds(gpu_episodes) + gpu_episodes, stage("warp, warming", gpu_episodes))
        rates["warp"] = timed(warp, driver, first_seeds(gpu_episodes), time.perf_counter, stage("warp", gpu_episodes))
    return Speeds(rates, missing, strayed)
