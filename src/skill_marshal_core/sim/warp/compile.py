"""Compiles the kernels of tasks side by side: `python -m skill_marshal_core.sim.warp.compile [TASK...]`.

Warp compiles a kernel at its first launch, so one after another. This rehearses a control step with
the launches only noted, and then hands all that were noted to a pool of threads. It replaces
functions of Warp to do so, which is why it is a process of its own.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any
from unittest import mock

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.sim.engine import usable_cores
from skill_marshal_core.sim.warp.compilation import FROM_INPUT, PROGRESS_PREFIX, kernel_folder, receipt, stand_in
from skill_marshal_core.sim.warp.gpu import DEVICE, INSTALL_HINT, missing_packages, why_no_gpu
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task, load_task

_BYTES_PER_WORKER = 3 << 30
_REPORT_SECONDS = 5
_DEFAULT_BLOCK = 256
_REHEARSED_WORLDS = 1024
_TRIAL_EPISODES = 256
"""Enough that dropping half of them needs a second graph."""


def _report(text: str) -> None:
    print(PROGRESS_PREFIX + text, flush=True)


def _rehearse(tasks: Sequence[Task], on_gpu: bool) -> list[tuple[Any, int]]:
    """Each Warp module that the tasks launch, with its block size."""
    import warp as wp

    from skill_marshal_core.sim.warp.buffers import Buffers
    from skill_marshal_core.sim.warp.simulator import Simulator

    noted: dict[tuple[Any, int], None] = {}

    def launch(kernel: Any, dim: Any, *_: Any, block_dim: int | None = None, **__: Any) -> None:
        if all(dim) if isinstance(dim, (tuple, list)) else dim:
            noted[kernel.module, (block_dim or _DEFAULT_BLOCK) if on_gpu else 1] = None

    def suggest(kernel: Any, *_: Any) -> tuple[int, int]:
        launch(kernel, 1, block_dim=kernel.module.options["block_dim"])
        return _DEFAULT_BLOCK, 1

    with mock.patch.multiple(wp, launch=launch, launch_tiled=launch, get_suggested_block_size=suggest):
        for task in tasks:
            simulator = Simulator(task, Buffers.first_guess(task), _REHEARSED_WORLDS)
            # MuJoCo Warp picks some kernels by the number of worlds.
            for worlds in (simulator.round_up(1), simulator.capacity):
                simulator.rehearse(worlds)
    return list(noted)


def compile_tasks(tasks: Sequence[Task], device_name: str, workers: int) -> None:
    from skill_marshal_core.sim.warp.device import on_device
    from skill_marshal_core.sim.warp.trial import run_trial

    start = reported = time.monotonic()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    workers = max(1, min(workers, memory // _BYTES_PER_WORKER))
    with on_device(device_name) as device, ThreadPoolExecutor(workers) as pool:
        modules = _rehearse(tasks, device.is_cuda)
        # The convex collision kernels take far the longest, so they go first.
        modules.sort(key=lambda entry: "ccd" not in entry[0].name)
        _report(f"{len(modules)} modules for {device.name}, {workers} at a time")
        loads = [pool.submit(module.load, device, block) for module, block in modules]
        for count, load in enumerate(as_completed(loads), 1):
            load.result()
            if count == len(loads) or time.monotonic() > reported + _REPORT_SECONDS:
                reported = time.monotonic()
                _report(f"{count} of {len(loads)} ready after {reported - start:.0f} s")
        for task in tasks:
            run_trial(task, _TRIAL_EPISODES if device.is_cuda else 2)
            receipt(task, device_name).touch()
            _report(f"{task.name} passed its trial against native")


def _task(name: str) -> Task:
    from skill_marshal_core.sim.choice import decide

    if name == FROM_INPUT:
        return Task.model_validate_json(sys.stdin.buffer.read())
    try:
        task = load_task(name)
        engine, _, reason = decide("warp", task)
    except MarshalError as error:
        raise argparse.ArgumentTypeError(error.message) from None
    if engine != "warp":
        raise argparse.ArgumentTypeError(f"warp cannot run {task.name}: {reason}")
    return stand_in(task)


def main() -> None:
    names = [rules.task for rules in RULES.values()]
    parser = argparse.ArgumentParser(description="Compiles the warp engine's kernels ahead of their first use.")
    about = f"a shipped task or a task's YAML file; by default all of {', '.join(names)}"
    parser.add_argument("tasks", nargs="*", type=_task, metavar="TASK", help=about)
    parser.add_argument("--device", choices=(DEVICE, "cpu"), help="by default the GPU, if it can be used")
    parser.add_argument("--workers", type=int, default=usable_cores())
    options = parser.parse_args()
    if missing := missing_packages():
        parser.error(f"{', '.join(missing)} must be installed; {INSTALL_HINT}")
    device = options.device or ("cpu" if why_no_gpu() else DEVICE)
    # Probes on `native` go on meanwhile, and should keep their cores.
    os.nice(10)
    kernel_folder().mkdir(parents=True, exist_ok=True)
    with (kernel_folder() / "lock").open("w") as lock:
        # Tasks share most kernels, so a second compile gains by waiting for the first.
        fcntl.flock(lock, fcntl.LOCK_EX)
        tasks = [task for task in options.tasks or map(load_task, names) if not receipt(task, device).exists()]
        if tasks:
            compile_tasks(tasks, device, options.workers)


if __name__ == "__main__":
    main()
