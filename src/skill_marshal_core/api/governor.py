"""The governor without ROS: it owns the library, and works through the queue of proposals."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from skill_marshal_core.api.status import Activity
from skill_marshal_core.api.unix_socket import CommandServer
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.worker import Worker, WorkerDiedError
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.governance.writer import Authority, Publish
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, Proposal
from skill_marshal_core.library.storage import StorageError

HISTORY = 1000
"""Decisions that are published again at a start, for subscribers that come late."""
MAX_CRASHES = 3
WAITING = "waiting for the disk"
"""The stage while the library cannot be written."""
_RETRY_SECONDS = 1.0

_LOG = logging.getLogger("skill_marshal.governor")

Result = TypeVar("Result")


class Governor:
    """Judges proposals one at a time, in the order in which they came."""

    def __init__(self, folder: Path, settings: Settings, publish: Publish | None = None) -> None:
        """With no `publish` it stands in for a governor during one command, so it replays and warms nothing."""
        self.library = Library(folder, writable=True)
        self.authority = Authority(self.library, settings, publish)
        self.worker = Worker(settings, self.library.probe_cache)
        self.progress = Activity(stage="warming up")
        self._wake, self._stopping = threading.Event(), threading.Event()
        try:
            self._recover(publish)
            self._commands = CommandServer(folder, self)
        except BaseException:
            self.library.close()
            raise
        self._thread = threading.Thread(target=self._work, args=(publish is not None,), name="governor", daemon=True)
        self._thread.start()

    def propose(self, offer: Offer) -> Proposal:
        proposal = self.authority.propose(offer)
        self._wake.set()
        return proposal

    def cancel(self, proposal_id: str) -> None:
        """Closes a proposal that has no verdict yet, and stops its probe."""
        self.authority.abandon(proposal_id, MarshalError(Code.CANCELLED, "the proposal was cancelled"))

    def close(self) -> None:
        """Stops. A proposal that was being probed resumes at the next start."""
        self._stopping.set()
        self._wake.set()
        self._thread.join()
        self._commands.close()
        self.worker.close()
        self.library.close()

    def _recover(self, publish: Publish | None) -> None:
        ledger = self.library.ledger
        if publish is not None:
            unpublished = {decision.id for decision in ledger.unpublished()}
            for decision in ledger.decisions(HISTORY):
                if decision.id not in unpublished:
                    publish(decision)
        self.authority.settle()
        if ledger.head().generation == 0 and self.authority.settings.robot == "sim":
            self.authority.execute(shipped_release(actor="governor"))

    def _work(self, warm: bool) -> None:
        if warm:
            self._warm_up()
        complaint = ""
        while not self._stopping.is_set():
            self.progress = Activity()
            self._wake.clear()
            try:
                self.authority.settle()
                if queue := self.library.ledger.proposals(*IN_QUEUE, limit=1):
                    self._decide(queue[0].id)
                    complaint = ""
                    continue
            except Exception as error:
                if complaint != str(error) and not self._stopping.is_set():
                    complaint = str(error)
                    _LOG.error("the queue is stuck, and will be tried again: %s", error)
            self._wake.wait(_RETRY_SECONDS)

    def _warm_up(self) -> None:
        try:
            if not self.library.ledger.queue_length():
                self.worker.warm_up(self._likeliest_program(), self._stopping.is_set)
        except Exception as error:
            if not self._stopping.is_set():
                _LOG.warning("the probe worker could not warm up: %s", str(error) or "it died")

    def _likeliest_program(self) -> Program | None:
        """The composition that was last proposed for, or else the first. Others load when they are probed."""
        objects, ledger, settings = self.library.objects, self.library.ledger, self.authority.settings
        release, last = ledger.live(), ledger.last_proposal()
        if not release.compositions or {settings.selector, *settings.allowed_selectors} <= {"naive", "freeze"}:
            return None
        deployed = [objects.composition(each) for each in release.compositions.values()]
        touched = (c for c in deployed if last and (c.name in last.compositions or last.ecms.keys() & set(c.skills)))
        return objects.program(next(touched, deployed[0]), release)

    def _decide(self, proposal_id: str) -> None:
        def report(stage: str, done: int, total: int) -> None:
            self.progress = Activity(proposal_id=proposal_id, stage=stage, done=done, total=total)

        def stop() -> bool:
            # A rollback that met a full disk must not wait for the end of a probe.
            self.authority.settle()
            proposal = self.library.ledger.proposal(proposal_id)
            return self._stopping.is_set() or proposal is None or proposal.state != "probing"

        failure = MarshalError(Code.PROBE_FAILED, f"the probe worker died {MAX_CRASHES} times")
        for _ in range(MAX_CRASHES):
            try:
                report("starting", 0, 0)
                case = self._once_writable(self.authority.open_case, proposal_id)
                judgement = self.worker.judge(case, report, stop)
                if not stop() and self._once_writable(self.authority.conclude, case, judgement) is None:
                    _LOG.info("the release changed while %s was probed, so it is probed again", proposal_id)
                return
            except WorkerDiedError:
                _LOG.warning("the probe worker died while it probed %s", proposal_id)
            except StorageError:
                raise
            except Exception as error:
                failure = as_marshal_error(error)
                break
        if not self._stopping.is_set():
            self._once_writable(self.authority.abandon, proposal_id, failure)

    def _once_writable(self, write: Callable[..., Result], *arguments: object) -> Result:
        """Waits out a full or read-only disk, which is no reason to fail a proposal or to probe it again."""
        while True:
            try:
                return write(*arguments)
            except StorageError as error:
                if self.progress.stage != WAITING:
                    self.progress = Activity(proposal_id=self.progress.proposal_id, stage=WAITING)
                    _LOG.error("the queue waits until the library can be written: %s", error)
                if self._stopping.wait(_RETRY_SECONDS):
                    raise
