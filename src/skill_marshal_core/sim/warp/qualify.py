"""The process that qualifies a task for `warp`. A `Qualifier` starts it, with a `Job` on its standard input."""

from __future__ import annotations

import fcntl
import os
import pickle
import sys
from collections.abc import Callable

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.warp.agreement import Tally
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.sim.warp.dossier import Dossier, Outcome, dossiers_folder
from skill_marshal_core.sim.warp.qualification import PROGRESS_PREFIX, Job
from skill_marshal_core.sim.warp.witness import Biased, telling


def qualify(job: Job, native: Engine, start_warp: Callable[[], Engine]) -> None:
    """Compares the engines under the first driver that can serve, and stores the outcome.

    Only `native` chooses the driver, so the choice cannot favour `warp`. A driver that cannot serve costs no try.
    """
    dossier, standard = job.dossier, job.standard
    for name, given in job.drivers.items():
        try:
            driver = telling(given, native, standard.screening_seeds)
            truth = native.run(driver, standard.seeds).success
        except MarshalError as error:
            if error.code != Code.PROBE_FAILED:
                raise
            dossier.refuse(name, error.message)
            continue
        under = f"under {name}" + (f" with a bias of {driver.spread:g}" if isinstance(driver, Biased) else "")
        with start_warp() as warp:
            number = dossier.begin_try()
            try:
                passed, detail = Tally.of(truth, warp.run(driver, standard.seeds).success).judge(standard, number)
            except MarshalError as error:
                if error.code != Code.PROBE_FAILED:
                    raise
                passed, detail = False, error.message
            dossier.end_try(number, Outcome(passed=passed, detail=f"{under}, {detail}"))
        return


def main() -> None:
    from skill_marshal_core.sim.native.engine import NativeEngine
    from skill_marshal_core.sim.warp.engine import WarpEngine

    job: Job = pickle.load(sys.stdin.buffer)
    if Dossier.of(job.task, job.device, job.standard) != job.dossier:
        sys.exit("the installed versions have changed since the process that asked for this began; restart it")
    # Probes on `native` go on meanwhile, and should keep their cores.
    os.nice(10)

    def start_warp() -> Engine:
        compiler = Compiler(job.device, job.workers)
        if compilation := compiler.pending(job.task):
            compilation.wait(lambda: None)
        return WarpEngine(compiler)

    with (dossiers_folder() / "lock").open("ab") as lock:
        # One task at a time, so that they do not crowd the card's memory.
        fcntl.flock(lock, fcntl.LOCK_EX)
        with NativeEngine(job.workers) as native:
            qualify(job, native, start_warp)
    outcome = job.dossier.outcome()
    said = "no policy could serve" if outcome is None else "passed" if outcome.passed else "failed"
    print(f"{PROGRESS_PREFIX}{job.task.name}: {said}{f', {outcome.detail}' if outcome else ''}", flush=True)


if __name__ == "__main__":
    main()
