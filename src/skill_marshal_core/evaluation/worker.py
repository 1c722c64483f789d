"""The process that probes, apart from the governor so that no simulator fault can take a node down."""

from __future__ import annotations

import contextlib
import functools
import logging
import multiprocessing
import os
import pickle
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.interim import Interim
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.matchups import Case
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings, changed
from skill_marshal_core.processes import exit_with_parent
from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.cluster import open_engines
from skill_marshal_core.sim.progress import Report
from skill_marshal_core.sim.seeding import VARIANTS
from skill_marshal_core.sim.software import software_of

MAX_CRASHES = 3
"""How often the process may die on one job before that job is given up."""

_PROCESSES = multiprocessing.get_context("spawn")

Job = Callable[[Prober], Any]
"""Work for the process. It must be a function that pickles."""
EngineNote = Callable[[str, str], object]

_LOG = logging.getLogger("skill_marshal.worker")


class WorkerDiedError(Exception):
    """The process ended without an answer. The probe may be run again."""


class Worker:
    """Runs jobs in a process of its own, which starts when needed and stays warm. It serves one caller.

    Attributes:
        poll_seconds: How often it asks whether a job is to stop.
    """

    poll_seconds = 0.1

    def __init__(self, settings: Settings, cache: Path, log: Callable[[int, str], None] = _LOG.log) -> None:
        """`log` is given the level and the text of each line that the process logs."""
        self._settings, self._cache, self._log = settings, cache, log
        self._process: BaseProcess | None = None
        self._pipe: Connection
        self._sender: threading.Thread

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def warm_up(self, program: Program | Callable[[], Program] | None, stop: Callable[[], bool]) -> None:
        """Starts the process, and loads the simulator and the scene that `program` needs. A function loads it there."""
        self.run(functools.partial(_warm_up, program, self._settings.max_pairs), self._settings, stop)

    def judge(
        self,
        case: Case,
        report: Report,
        stop: Callable[[], bool],
        on_engine: EngineNote | None = None,
        on_interim: Callable[[Interim], None] | None = None,
    ) -> Judgement:
        """Blocks until there is a verdict. `on_engine` and `on_interim` are as in `Prober`."""
        settings = changed(self._settings, case.proposal.own_settings, "--set")
        judgement: Judgement = self.run(functools.partial(judge, case), settings, stop, report, on_engine, on_interim)
        return judgement

    def run(
        self,
        job: Job,
        settings: Settings,
        stop: Callable[[], bool],
        report: Report | None = None,
        on_engine: EngineNote | None = None,
        on_interim: Callable[[Interim], None] | None = None,
    ) -> Any:
        """The result of `job`, with the engine and the time limit of `settings`.

        Raises:
            MarshalError: The job failed or ran out of time, or `stop` became true, which is `CANCELLED`.
            WorkerDiedError: The process ended.
        """
        listeners = {"progress": report, "engine": on_engine, "interim": on_interim, "log": self._log}
        try:
            kind, payload = self._answer(job, settings, listeners, stop)
        except BaseException as error:
            # Left running, it would give this job's answer to the next job.
            self.close()
            if isinstance(error, EOFError | OSError):
                raise WorkerDiedError from error
            raise
        if kind == "error":
            raise payload
        return payload

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._sender.join()
            self._pipe.close()
            self._process = None

    def _answer(
        self, job: Job, settings: Settings, listeners: dict[str, Any], stop: Callable[[], bool]
    ) -> tuple[str, Any]:
        limit = settings.probe_timeout
        deadline, message = time.monotonic() + limit, pickle.dumps((job, settings.engine))
        self._start()
        # A job is larger than the pipe, and a process that hangs must not hold up the time-out.
        self._sender = threading.Thread(target=self._send, args=(message,), daemon=True)
        self._sender.start()
        while not stop():
            if time.monotonic() > deadline:
                raise MarshalError(Code.PROBE_FAILED, f"the probes did not finish within probe_timeout, {limit:g} s")
            if not self._pipe.poll(self.poll_seconds):
                continue
            kind, payload = self._pipe.recv()
            if kind not in listeners:
                return kind, payload
            if listener := listeners[kind]:
                listener(*payload)
        raise MarshalError(Code.CANCELLED, "the proposal was cancelled")

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send_bytes(message)

    def _start(self) -> None:
        if self._process is not None and self._process.is_alive():
            return
        self.close()
        self._pipe, theirs = _PROCESSES.Pipe()
        process = _PROCESSES.Process(target=_serve, args=(theirs, self._settings, self._cache), name="probe-worker")
        process.start()
        theirs.close()
        self._process = process


class _Outbox(logging.Handler):
    """The worker's side of the pipe, which also carries its log."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe, self._sending = pipe, threading.Lock()

    def send(self, kind: str, payload: object) -> None:
        with self._sending:
            self._pipe.send((kind, payload))

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", (record.levelno, self.format(record)))


def _warm_up(program: Program | Callable[[], Program] | None, episodes: int, prober: Prober) -> None:
    if program is not None:
        program = program() if callable(program) else program
        if program.shared:
            return
        engine = prober.engine_for(program, episodes)
        # A batch is cheap enough to start with every variant of the model, which a verdict would else wait for.
        in_batches = engine.name == "native" and decide(engine.name, program.task).world == "batched"
        engine.warm_up(program, VARIANTS if in_batches else 1)
        software_of([program], engine.name)


def _serve(pipe: Connection, settings: Settings, cache: Path) -> None:
    exit_with_parent()
    os.nice(settings.niceness)
    outbox, log = _Outbox(pipe), logging.getLogger("skill_marshal")
    log.addHandler(outbox)
    log.setLevel(logging.INFO)
    with open_engines(settings.workers, settings.cluster) as engines, contextlib.suppress(EOFError, ConnectionError):
        while True:
            job, engine = pipe.recv()
            prober = Prober(engines, engine, cache, lambda *progress: outbox.send("progress", progress))
            prober.on_engine = lambda *choice: outbox.send("engine", choice)
            prober.on_interim = lambda interim: outbox.send("interim", (interim,))
            try:
                outbox.send("result", job(prober))
            except Exception as error:
                if not isinstance(error, MarshalError):
                    log.exception("a probe failed")
                outbox.send("error", as_marshal_error(error))
