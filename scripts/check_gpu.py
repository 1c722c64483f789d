"""Checks the `warp` engine on this machine's GPU against `native` and against its speed targets.

Exits with 0 if every check passes, 1 if one fails, and 2 if there is no GPU to check. See `docs/gpu.md`.
"""

from __future__ import annotations

import argparse
import logging
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
from door_opener import DOOR, DoorOpener

from skill_marshal_core.api.checking import check
from skill_marshal_core.api.connection import submit
from skill_marshal_core.bench.workload import workload
from skill_marshal_core.ecm.format import encode_ecm, load_ecm
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.engines import WARP_EPISODES_PER_CORE, Engines
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.sim.warp.qualification import Qualifier
from skill_marshal_core.sim.warp.witness import candidates
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task, load_task

TASKS = ("peg_in_hole", "pick", "place", "stack", "nut_assembly", "pick_place_multi", "door")
SEEDS, PROBE, VERDICT_PAIRS = 2048, 8192, 4096
SMALL_PROBES = (32, 64, 128, 256, 512, 1024, 2048)
TARGETS = {"peg_in_hole": 150_000, "pick": 110_000}
"""Control steps a second on an H100 or H200."""
FIRST_AIM, WARM_AIM = 150_000, 300_000
"""What tuning works toward on those tasks. Falling short fails nothing."""
MEMORY_GROWTH = 1.1

Finding = tuple[str, bool | None]
"""A line of the report, and whether it passes; None where nothing is required."""
Check = Callable[[Engines, Task], Iterator[Finding]]


def engine_for(engines: Engines, name: str, task: Task) -> Engine:
    engine, reason = engines.choose(name, task, PROBE)
    if engine.name != name:
        raise MarshalError(Code.UNAVAILABLE, f"it does not run on {name}: {reason}")
    return engine


def timed(engine: Engine, driver: Driver, count: int, first_seed: int = 0) -> tuple[Episodes, float]:
    start = time.perf_counter()
    episodes = engine.run(driver, first_seed + np.arange(count))
    return episodes, time.perf_counter() - start


def driver_of(task: Task) -> Driver:
    return DoorOpener(task) if task.name == DOOR["name"] else workload(task.name)


def first_compile(engines: Engines, task: Task) -> Iterator[Finding]:
    """Times the compile of the kernels that are not in the cache."""
    engine_for(engines, "warp", task)
    start = time.perf_counter()
    if compilation := Compiler(gpu.DEVICE, engines.workers).pending(task):
        compilation.wait(lambda: None)
        yield f"{task.name}: {time.perf_counter() - start:.0f} s", None


def agreement(engines: Engines, task: Task) -> Iterator[Finding]:
    """Waits for each task's qualification, which `auto` then follows, and shows how far `warp` differs from itself."""
    qualifier = Qualifier(gpu.DEVICE, engines.workers)
    name, driver = next(iter(candidates(task, None).items()), ("the door script", driver_of(task)))
    start = time.perf_counter()
    passed, reason = qualifier.wait(task, {name: driver})
    yield f"{reason}; waited {time.perf_counter() - start:.0f} s", passed
    warp = engine_for(engines, "warp", task)
    first, again = (warp.run(driver, np.arange(SEEDS)).success for _ in range(2))
    yield f"{task.name}: {(first != again).mean():.1%} of seeds differ between two warp runs", None


def speed(engines: Engines, task: Task) -> Iterator[Finding]:
    """Times four whole probes. The first also loads the model and records graphs."""
    warp, driver = engine_for(engines, "warp", task), driver_of(task)
    warp.close()
    runs = [timed(warp, driver, PROBE, number * PROBE) for number in range(4)]
    (episodes, seconds), (first, *later) = runs[0], [episodes.steps.sum() / seconds for episodes, seconds in runs]
    yield f"{task.name}: {episodes.success.mean():.1%} succeed in a mean of {episodes.steps.mean():.0f} steps", None
    yield f"{task.name}: first probe {seconds:.1f} s, {first:,.0f} steps/s{toward(task, first, FIRST_AIM)}", None
    rate, target = np.median(later), TARGETS.get(task.name)
    line = f"{task.name}: later probes {rate:,.0f} steps/s{toward(task, rate, WARM_AIM)}"
    yield (f"{line} (at least {target:,})", bool(rate >= target)) if target else (line, None)


def toward(task: Task, rate: float, aim: int) -> str:
    return f", {rate / aim:.0%} of the aim of {aim:,}" if task.name in TARGETS else ""


def scaling(engines: Engines, task: Task) -> Iterator[Finding]:
    """Measures time, and the peak memory of the whole card and of this process, at ten times the episodes."""
    import torch

    warp = engine_for(engines, "warp", task)

    def measure(driver: Driver, count: int) -> tuple[float, int, int]:
        used = []

        def look(_: int) -> None:
            free, total = torch.cuda.mem_get_info()
            used.append(total - free)

        start = time.perf_counter()
        warp.run(driver, np.arange(count), look)
        return time.perf_counter() - start, max(used) >> 20, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    if task.name in TARGETS:
        driver = workload(task.name)
        _, once, tenfold = (measure(driver, count) for count in (PROBE, PROBE, 10 * PROBE))
        growth = np.divide(tenfold, once)
        line = "; ".join(
            f"{count:,} episodes {seconds:.1f} s, GPU {card:,} MiB, host {host:,} MiB"
            for count, (seconds, card, host) in ((PROBE, once), (10 * PROBE, tenfold))
        )
        yield f"{task.name}: {line}", bool(growth[0] <= 10 and growth[1:].max() <= MEMORY_GROWTH)


def crossover(engines: Engines, task: Task) -> Iterator[Finding]:
    """Times small probes on both engines, once they are warm, and gives the size from which the GPU stays ahead."""
    if task.name in TARGETS:
        driver, ahead_from = workload(task.name), None
        native, warp = (engine_for(engines, name, task) for name in ("native", "warp"))
        timed(native, driver, 64), timed(warp, driver, SMALL_PROBES[-1])
        for count in SMALL_PROBES:
            on_cpu, on_gpu = (timed(engine, driver, count)[1] for engine in (native, warp))
            ahead_from = (ahead_from or count) if on_gpu < on_cpu else None
            yield f"{task.name}: {count} episodes, native {on_cpu:.2f} s, warp {on_gpu:.2f} s", None
        found = f"from {ahead_from} episodes" if ahead_from else "at none of these sizes"
        yield f"{task.name}: warp is ahead {found}; auto assumes {WARP_EPISODES_PER_CORE * engines.workers}", None


def verdict(engines: Engines, task: Task) -> Iterator[Finding]:
    """Times `certified` on a near-equal `reach` with no tolerance, which uses up all of its pairs."""
    if task.name != "peg_in_hole":
        return
    skill = "peg_in_hole/reach"
    tensors = safetensors.numpy.load_file(shipped_skill(skill))
    tensors["layers.0.bias"] += 1e-3
    with tempfile.TemporaryDirectory() as folder:
        library, near = Path(folder, "library"), Path(folder, "near.safetensors")
        near.write_bytes(encode_ecm(load_ecm(shipped_skill(skill)).contract, tensors))
        submit(library, shipped_release("check_gpu"))
        for name in ("warp", "native"):
            terms = {"engine": name, "workers": engines.workers, "tau": 0, "max_pairs": VERDICT_PAIRS}
            decision = check(near, skill, library, cache=False, **terms)
            evidence = Evidence.model_validate(decision.evidence)
            pairs = max(len(each.seeds) for each in evidence.comparisons)
            cost = f"{pairs:,} pairs, {evidence.steps:,} steps and {evidence.seconds} s"
            yield (
                f"{name}: {decision.verdict} after {cost}",
                None,
            )


CHECKS: dict[str, Check] = {each.__name__: each for each in (speed, scaling, crossover, verdict, agreement)}


def findings(run: Check, engines: Engines, task: Task) -> Iterator[Finding]:
    """What a check finds. An error fails it, and the other tasks and checks still run."""
    try:
        yield from run(engines, task)
    except MarshalError as error:
        yield f"{task.name}: {error}", False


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
    tasks, passed = [load_task(DOOR if name == DOOR["name"] else name) for name in options.tasks], True
    with Engines(options.workers) as engines:
        print(f"{gpu.gpu_name()}, {engines.workers} cores", flush=True)
        for name, run in {"compile": first_compile, **{name: CHECKS[name] for name in options.checks}}.items():
            for task in tasks:
                for line, passes in findings(run, engines, task):
                    print(f"{ {True: 'pass', False: 'FAIL', None: '    '}[passes] } {name} {line}", flush=True)
                    passed &= passes is not False
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
