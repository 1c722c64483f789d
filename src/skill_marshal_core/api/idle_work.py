"""What a governor does while its queue is empty: it finishes atomic probes, and then precomputes references."""

from __future__ import annotations

import logging
import re
import threading
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.precompute import Pools
from skill_marshal_core.evaluation.selectors import SELECTORS
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.worker import MAX_CRASHES, Job, Worker, WorkerDiedError
from skill_marshal_core.governance import late_atomic
from skill_marshal_core.governance.writer import LibraryWriter

_LOWEST_PRIORITY = 19
_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 300.0

_LOG = logging.getLogger("skill_marshal.governor")


def _log_discreetly(level: int, text: str) -> None:
    """Logs a warning or worse without the seeds of a stream, which have 16 digits. Those of a pool are a secret."""
    if level >= logging.WARNING:
        _LOG.log(level, "%s", re.sub(r"\d{16}", "(secret)", text))


class IdleWork:
    """Works in a thread and a process of its own, at the lowest priority. The process ends when a proposal comes."""

    def __init__(self, writer: LibraryWriter, pools: Pools, stopping: threading.Event) -> None:
        self._writer, self._library, self._pools, self._stopping = writer, writer.library, pools, stopping
        own = writer.settings.model_copy(update={"niceness": _LOWEST_PRIORITY, "cluster": ""})
        self._worker = Worker(own, self._library.probe_cache, _log_discreetly)
        self._worker.poll_seconds = 0.02
        self._thread = threading.Thread(target=self._work, name="idle work", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def join(self) -> None:
        """Waits for the end that `stopping` has asked for."""
        if self._thread.is_alive():
            self._thread.join()

    def _is_interrupted(self) -> bool:
        return self._stopping.is_set() or self._library.ledger.queue_length() > 0

    def _work(self) -> None:
        complaint, pause = "", _PAUSE_SECONDS
        while not self._stopping.is_set():
            try:
                worked = not self._is_interrupted() and (self._finish_an_atomic_probe() or self._grow_a_pool())
                pause = _PAUSE_SECONDS
                if worked:
                    continue
            except Exception as error:
                if getattr(error, "code", None) != Code.CANCELLED:
                    # On a full disk, each try would run a whole probe only to lose it.
                    pause = min(4 * pause, _LONGEST_PAUSE_SECONDS)
                    if complaint != str(error):
                        complaint = str(error)
                        _LOG.warning("idle work is stuck, and will be tried again: %s", error)
            self._worker.close()
            self._stopping.wait(pause)
        self._worker.close()

    def _finish_an_atomic_probe(self) -> bool:
        for proposal_id in late_atomic.in_line(self._library.ledger)[:1]:
            job, settings = late_atomic.job_for(self._library, proposal_id)
            self._writer.complete_atomic(proposal_id, self._run(job, settings, f"the atomic probe of {proposal_id}"))
            return True
        return False

    def _grow_a_pool(self) -> bool:
        settings = self._writer.settings
        if not any(SELECTORS[name].spends_alpha for name in (settings.selector, *settings.allowed_selectors)):
            return False
        if growth := self._pools.next_growth(settings):
            self._pools.grow(growth, self._run(growth.job, settings, f"the references of {growth.name}"))
        return growth is not None

    def _run(self, job: Job, settings: Settings, what: str) -> Any:
        """The result of `job`, or None if it failed. An interruption raises."""
        cause = f"the worker died {MAX_CRASHES} times"
        for _ in range(MAX_CRASHES):
            try:
                return self._worker.run(job, settings, self._is_interrupted)
            except WorkerDiedError:
                continue
            except MarshalError as error:
                if error.code == Code.CANCELLED:
                    raise
                cause = str(error)
                break
        _log_discreetly(logging.WARNING, f"{what} could not be run while idle: {cause}")
        return None
