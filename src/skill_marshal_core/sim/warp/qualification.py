"""Says whether a task is qualified for `warp`, and has a process of its own find that out."""

from __future__ import annotations

import logging
import pickle
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from skill_marshal_core.sim.warp.agreement import STANDARD, Standard
from skill_marshal_core.sim.warp.background import Background
from skill_marshal_core.sim.warp.dossier import Dossier, Standing
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

PROGRESS_PREFIX = "warp qualification: "

_LOG = logging.getLogger("skill_marshal.sim")
_MOST_CRASHES = 3
"""After this many of a task's qualifications have died, a process starts no more of them."""
_POLL_SECONDS = 0.2


class Job(NamedTuple):
    """What the qualifying process is given. It uses the first of `drivers` that can serve."""

    task: Task
    drivers: dict[str, Driver]
    device: str
    workers: int
    standard: Standard
    dossier: Dossier


class Qualifier:
    """Starts a task's qualification when it is first needed, unless another process has."""

    def __init__(self, device: str, workers: int, standard: Standard = STANDARD) -> None:
        self._device, self._workers, self._standard = device, workers, standard
        self._started: defaultdict[Dossier, list[Background]] = defaultdict(list)

    def standing(self, task: Task, drivers: Mapping[str, Driver]) -> Standing:
        """Where `task` stands. If it has no outcome and one of `drivers` might serve, this starts its qualification."""
        dossier = Dossier.of(task, self._device, self._standard)
        try:
            if dossier.outcome() is None:
                if not drivers:
                    return Standing(False, f"{task.name} is not qualified for warp, and no policy is at hand to try")
                self._start(task, drivers, dossier)
            return dossier.standing()
        except OSError as error:
            return Standing(False, f"{task.name} cannot be qualified for warp, as nothing can be stored: {error}")

    def wait(self, task: Task, drivers: Mapping[str, Driver]) -> Standing:
        """Does `standing`, once no qualification of `task` is running."""
        dossier = Dossier.of(task, self._device, self._standard)
        while True:
            started = len(self._started[dossier])
            standing = self.standing(task, drivers)
            if len(self._started[dossier]) > started:
                self._started[dossier][-1].wait(lambda: None)
            elif dossier.is_running():
                time.sleep(_POLL_SECONDS)
            elif standing == self.standing(task, drivers):
                return standing

    def _start(self, task: Task, drivers: Mapping[str, Driver], dossier: Dossier) -> None:
        untried = {name: driver for name, driver in drivers.items() if dossier.refusal(name) is None}
        started = self._started[dossier]
        if not untried or sum(bool(each.exit_code) for each in started) >= _MOST_CRASHES:
            return
        with dossier.claim() as lock:
            if lock is not None and dossier.outcome() is None:
                _LOG.info("qualifying %s for warp in the background, once; this takes minutes", task.name)
                job = pickle.dumps(Job(task, untried, self._device, self._workers, self._standard, dossier))
                command = ["skill_marshal_core.sim.warp.qualify"]
                started.append(Background(command, job, dossier.log, PROGRESS_PREFIX, [lock]))
