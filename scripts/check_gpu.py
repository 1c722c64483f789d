"""Checks the `warp` engine on this machine's GPU against `native` and against its speed targets.

Exits with 0 if every check passes, 1 if one fails, and 2 if there is no GPU to check. See `docs/gpu.md`.
"""

from __future__ import annotations

import argparse
import logging
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from skill_marshal_core.bench.workload import workload
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.stats.intervals import paired_interval
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.spec import Task, load_task

TASKS = ("peg_in_hole", "pick", "place", "stack", "nut_assembly", "pick_place_multi")
SEEDS, PROBE = 2048, 8192
TOLERANCE_POINTS = 3
TARGETS = {"peg_in_hole": 150_000, "pick": 110_000}
"""Control steps a second on an H100 or H200."""
MEMORY_GROWTH = 1.1

Finding = tuple[str, bool | None]
"""A line of the report, and whether it passes; None where nothing is required."""


def timed(engine: Engine, driver: Driver, count: int, first_seed: int = 0) -> tuple[Episodes, float]:
    start = time.perf_counter()
    episodes = engine.run(driver, first_seed + np.arange(count))
    return episodes, time.perf_counter() - start


def agreement(native: Engine, warp: Engine, tasks: Sequence[Task]) -> Iterator[Finding]:
    """Compares the engines' success under noisy experts. Nothing is timed, so the cores and the GPU work at once."""
    seeds, experts = np.arange(SEEDS), [Expert(task, noisy=True) for task in tasks]
    pool = ThreadPoolExecutor(1)
    try:
        references = [pool.submit(native.run, expert, seeds) for expert in experts]
        for expert, reference in zip(experts, references, strict=True):
            first, again = (warp.run(expert, seeds).success for _ in range(2))
            truth = reference.result().success
            gained, lost = int((first & ~truth).sum()), int((truth & ~first).sum())
            low, high = paired_interval(gained, lost, SEEDS)
            line = (
                f"{expert.task.name}: native {truth.mean():.1%}, warp {first.mean():.1%}, difference "
                f"{100 * (gained - lost) / SEEDS:+.2f} points (99%: {100 * low:+.2f} to {100 * high:+.2f}); "
                f"{(first != truth).mean():.1%} of seeds differ, {(first != again).mean():.1%} between two warp runs"
            )
            yield line, 100 * abs(gained - lost) <= TOLERANCE_POINTS * SEEDS
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def speed(_: Engine, warp: Engine, tasks: Sequence[Task]) -> Iterator[Finding]:
    """Times whole probes.

    A task's first also loads its model and records graphs; those with a target run three more.
    """
    for task in tasks:
        warp.close()
        driver, target = workload(task.name), TARGETS.get(task.name)
        runs = [timed(warp, driver, PROBE, number * PROBE) for number in range(4 if target else 1)]
        (episodes, seconds), rates = runs[0], [episodes.steps.sum() / seconds for episodes, seconds in runs]
        line = (
            f"{task.name}: {episodes.success.mean():.1%} succeed in a mean of {episodes.steps.mean():.0f} steps; "
            f"first probe {seconds:.1f} s, {rates[0]:,.0f} steps/s"
        )
        if target:
            later = ", ".join(f"{rate:,.0f}" for rate in rates[1:])
            yield f"{line}; later probes {later} (target {target:,})", bool(np.median(rates[1:]) >= target)
        else:
            yield line, None


def scaling(_: Engine, warp: Engine, tasks: Sequence[Task]) -> Iterator[Finding]:
    """Measures time, and the peak memory of the whole card and of this process, at ten times the episodes."""
    import torch

    def measure(driver: Driver, count: int) -> tuple[float, int, int]:
        used = []

        def look(_: int) -> None:
            free, total = torch.cuda.mem_get_info()
            used.append(total - free)

        start = time.perf_counter()
        warp.run(driver, np.arange(count), look)
        return time.perf_counter() - start, max(used) >> 20, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    for task in tasks:
        if task.name in TARGETS:
            driver = workload(task.name)
            _, once, tenfold = (measure(driver, count) for count in (PROBE, PROBE, 10 * PROBE))
            growth = np.divide(tenfold, once)
            line = "; ".join(
                f"{count:,} episodes {seconds:.1f} s, GPU {card:,} MiB, host {host:,} MiB"
                for count, (seconds, card, host) in ((PROBE, once), (10 * PROBE, tenfold))
            )
            yield f"{task.name}: {line}", bool(growth[0] <= 10 and growth[1:].max() <= MEMORY_GROWTH)


def crossover(native: Engine, warp: Engine, tasks: Sequence[Task]) -> Iterator[Finding]:
    """Times small probes on both engines, once they are warm."""
    for task in tasks:
        if task.name in TARGETS:
            driver = workload(task.name)
            timed(native, driver, 64), timed(warp, driver, 512)
            for count in (32, 64, 128, 256, 512):
                on_cpu, on_gpu = (timed(engine, driver, count)[1] for engine in (native, warp))
                yield f"{task.name}: {count} episodes, native {on_cpu:.2f} s, warp {on_gpu:.2f} s", None


CHECKS: dict[str, Callable[[Engine, Engine, Sequence[Task]], Iterator[Finding]]] = {
    check.__name__: check for check in (speed, scaling, crossover, agreement)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--workers", type=int, default=0, help="cores for native and the compile; by default all")
    options = parser.parse_args()
    if options.workers < 0:
        parser.error("--workers cannot be negative")
    if obstacle := gpu.why_no_gpu():
        print(f"nothing was checked: {obstacle}", file=sys.stderr)
        return 2
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    tasks, passed = [load_task(name) for name in options.tasks], True
    with Engines(options.workers) as engines:
        compiler = Compiler(gpu.DEVICE, engines.workers)
        for task in tasks:
            if compilation := compiler.pending(task):
                compilation.wait(lambda: None)
        native, warp = (engines.choose(name, tasks[0], PROBE).engine for name in ("native", "warp"))
        print(f"{gpu.gpu_name()}, {engines.workers} cores", flush=True)
        for name in options.checks:
            for line, verdict in CHECKS[name](native, warp, tasks):
                print(f"{ {True: 'pass', False: 'FAIL', None: '    '}[verdict] } {name} {line}", flush=True)
                passed &= verdict is not False
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
