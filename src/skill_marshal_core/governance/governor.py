"""The governor without ROS: it owns the library, and works through the queue of proposals."""

from __future__ import annotations

import logging
import threading
from pathlib import Path
from typing import NamedTuple

from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.authority import Authority, Publish
from skill_marshal_core.governance.channel import CommandServer
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.governance.settings import Settings
from skill_marshal_core.governance.worker import Worker, WorkerDiedError
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Proposal

HISTORY = 1000
"""Decisions that are published again at a start, for subscribers that come late."""
MAX_CRASHES = 3
_RETRY_SECONDS = 1.0

_LOG = logging.getLogger("skill_marshal.governor")


class Progress(NamedTuple):
    """What the worker is doing. `total` is the most episodes that the stage can take."""

    proposal_id: str = ""
    stage: str = "idle"
    done: int = 0
    total: int = 0


class Governor:
    """Judges proposals one at a time, in the order in which they came."""

    def __init__(self, folder: Path, settings: Settings, publish: Publish) -> None:
        self.library = Library(folder, writable=True)
        self.authority = Authority(self.library, settings, publish)
        self.worker = Worker(settings, self.library.probe_cache)
        self.progress = Progress(stage="warming up")
        self._wake, self._stopping = threading.Event(), threading.Event()
        try:
            self._recover(publish)
            self._commands = CommandServer(folder, self.authority.execute)
        except BaseException:
            self.library.close()
            raise
        self._thread = threading.Thread(target=self._work, name="governor", daemon=True)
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

    def _recover(self, publish: Publish) -> None:
        ledger = self.library.ledger
        unpublished = {decision.id for decision in ledger.unpublished()}
        for decision in ledger.decisions(HISTORY):
            if decision.id not in unpublished:
                publish(decision)
        self.authority.settle()
        if ledger.head().generation == 0 and self.authority.settings.robot == "sim":
            self.authority.execute(shipped_release(actor="governor"))

    def _work(self) -> None:
        self._warm_up()
        while not self._stopping.is_set():
            self.progress = Progress()
            self._wake.clear()
            try:
                self.authority.settle()
                if queue := self.library.ledger.proposals("probing", "queued"):
                    self._decide(queue[0].id)
                    continue
            except Exception as error:
                _LOG.error("the queue is stuck, and will be tried again: %s", error)
            self._wake.wait(_RETRY_SECONDS)

    def _warm_up(self) -> None:
        objects = self.library.objects
        try:
            release = self.library.ledger.live()
            programs = [objects.program(objects.composition(each), release) for each in release.compositions.values()]
            self.worker.warm_up(programs, self._stopping.is_set)
        except (MarshalError, WorkerDiedError) as error:
            if not self._stopping.is_set():
                _LOG.warning("the probe worker could not warm up: %s", str(error) or "it died")

    def _decide(self, proposal_id: str) -> None:
        def report(stage: str, done: int, total: int) -> None:
            self.progress = Progress(proposal_id, stage, done, total)

        def stop() -> bool:
            proposal = self.library.ledger.proposal(proposal_id)
            return self._stopping.is_set() or proposal is None or proposal.state != "probing"

        failure = MarshalError(Code.PROBE_FAILED, f"the probe worker died {MAX_CRASHES} times")
        for _ in range(MAX_CRASHES):
            try:
                report("starting", 0, 0)
                case = self.authority.open_case(proposal_id)
                judgement = self.worker.judge(case, report, stop)
            except WorkerDiedError:
                _LOG.warning("the probe worker died while it probed %s", proposal_id)
            except Exception as error:
                failure = as_marshal_error(error)
                break
            else:
                if not stop() and self.authority.conclude(case, judgement) is None:
                    _LOG.info("the release changed while %s was probed, so it is probed again", proposal_id)
                return
        if not self._stopping.is_set():
            self.authority.abandon(proposal_id, failure)
