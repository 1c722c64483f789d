"""The governor without ROS: it owns the library, and works through the queue of proposals."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from skill_marshal_core.api.idle_work import IdleWork
from skill_marshal_core.api.messages import AskStatus, Collect, Propose, Receipt, Request
from skill_marshal_core.api.status import Activity, Status, read_status
from skill_marshal_core.api.unix_socket import CommandServer
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.ecm.reader import start_reader
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.evaluation.interim import Interim
from skill_marshal_core.evaluation.matchups import lineup
from skill_marshal_core.evaluation.precompute import Pools, most_used
from skill_marshal_core.evaluation.selectors import SELECTORS
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.worker import MAX_CRASHES, Worker, WorkerDiedError
from skill_marshal_core.fleet.check_in import RobotState
from skill_marshal_core.fleet.desk import FleetDesk
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.changes import Command, ExtendTrial, Pin, Revise
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.governance.revision import measured
from skill_marshal_core.governance.saved_settings import read_settings, write_settings
from skill_marshal_core.governance.writer import Publish
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, Decision, Proposal, Record
from skill_marshal_core.library.storage import StorageError
from skill_marshal_core.library.upkeep import sweep

HISTORY = 1000
"""Decisions that are published again at a start, for subscribers that come late."""
WAITING = "waiting for the disk"
"""The stage while the library cannot be written."""
_RETRY_SECONDS = 1.0

_LOG = logging.getLogger("skill_marshal.governor")

Result = TypeVar("Result")


class Governor:
    """Holds the library's lock, answers requests, and judges proposals one at a time in the order that they came.

    Attributes:
        fleet: Answers the robots' reports.
        robot: What the scheduler in its own namespace last reported. Whoever hears that sets it.
        choosing: While it is held no proposal is taken up, so one can be queued and older ones resumed as one step.
    """

    def __init__(
        self, folder: Path, settings: Settings, publish: Publish | None = None, resume_queue: bool = True
    ) -> None:
        """With no `publish` it serves during one command: it saves no settings, replays nothing and does no idle work.

        Without `resume_queue`, the proposals that are already queued are left alone until `resume` is called.
        """
        self.library = Library(folder, writable=True)
        self.writer = MonitoredWriter(self.library, settings, publish)
        self.worker = Worker(settings, self.library.probe_cache)
        self.progress = Activity(stage="warming up")
        self.robot: RobotState | None = None
        self.choosing = threading.Lock()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._pools = Pools(self.library)
        self._idle = IdleWork(self.writer, self._pools, self._stopping)
        try:
            self._left_alone = set() if resume_queue else {each.id for each in self.library.ledger.proposals(*IN_QUEUE)}
            self.fleet = FleetDesk(self.writer)
            self._recover(publish)
            self._commands = CommandServer(folder, self)
        except BaseException:
            self.library.close()
            raise
        self._thread = threading.Thread(target=self._work, args=(publish is not None,), name="governor", daemon=True)
        self._thread.start()
        self._fleet_thread = threading.Thread(target=self._follow_fleet, name="fleet", daemon=True)
        self._fleet_thread.start()

    @property
    def authority(self) -> MonitoredWriter:
        """The released name of `writer`."""
        return self.writer

    def answer(self, request: Request) -> Record:
        """Answers any request. Threads may call it at once, and a slow request holds up no rollback."""
        match request:
            case Propose():
                return self.queue(request.offer)
            case AskStatus():
                return self.status()
            case Collect():
                with self.writer.storing(), Library(self.library.folder) as reader:
                    return sweep(reader, request.dry_run)
            case _:
                return self.execute(request)

    def propose(
        self, offer: Offer, own_settings: Mapping[str, object] | None = None, proposal_id: str = ""
    ) -> Proposal:
        """Checks and queues an offer, as `LibraryWriter.propose` does."""
        proposal = self.writer.propose(offer, own_settings, proposal_id)
        self._wake.set()
        return proposal

    def queue(self, offer: Offer) -> Receipt:
        return Receipt.of(offer, self.propose(offer))

    def execute(self, command: Command) -> Decision:
        if isinstance(command, Revise) and not command.rates:
            command = measured(self.library, self.writer.settings, command, self._stopping.is_set)
        if isinstance(command, Pin | ExtendTrial):
            self.fleet.save_roster()
        decision = self.writer.execute(command)
        self._wake.set()
        return decision

    def status(self) -> Status:
        own = {"robot": self.robot, "precomputed": self._pools.counts()}
        status = read_status(self.library, self.writer.settings, self.progress, self.fleet.roster.heard())
        return status.model_copy(update=own)

    def use_settings(self, settings: Settings) -> None:
        """Makes `settings` the library's. What changes is recorded, and what that outdates lapses."""
        self.writer.settings, before = settings, None
        with contextlib.suppress(MarshalError):
            before = read_settings(self.library.folder)
        try:
            self.writer.record_settings("governor", before)
            write_settings(self.library.folder, settings)
        except MarshalError as error:
            _LOG.warning("'check' and 'propose' will not see these settings: %s", error)

    def resume(self) -> None:
        """Takes up the proposals that were queued before it started."""
        self._left_alone = set()
        self._wake.set()

    def next_in_queue(self) -> Proposal | None:
        """The proposal that it is judging, or will judge next."""
        left_alone = self._left_alone
        queue = self.library.ledger.proposals(*IN_QUEUE, limit=len(left_alone) + 1)
        return next((each for each in queue if each.id not in left_alone), None)

    def cancel(self, proposal_id: str) -> None:
        """Takes a proposal out of the queue, and stops its probe."""
        self.writer.abandon(proposal_id, MarshalError(Code.CANCELLED, "the proposal was cancelled"))

    def close(self) -> None:
        """Stops. A proposal that was being probed resumes at the next start."""
        self._stopping.set()
        self._wake.set()
        self._thread.join()
        self._fleet_thread.join()
        self._idle.join()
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
        self.writer.settle()
        if publish is not None:
            self.use_settings(self.writer.settings)
        if ledger.head().generation == 0 and self.writer.settings.robot == "sim":
            self.writer.execute(shipped_release(actor="governor"))

    def _work(self, warm: bool) -> None:
        if warm:
            self._warm_up()
            self._idle.start()
        complaint = ""
        while not self._stopping.is_set():
            self.progress = Activity()
            self._wake.clear()
            try:
                self.writer.settle()
                self.library.objects.incoming.expire()
                with self.choosing:
                    proposal = self.next_in_queue()
                if proposal:
                    self._decide(proposal.id)
                    complaint = ""
                    continue
            except Exception as error:
                if complaint != str(error) and not self._stopping.is_set():
                    complaint = str(error)
                    _LOG.error("the queue is stuck, and will be tried again: %s", error)
            self._wake.wait(_RETRY_SECONDS)

    def _follow_fleet(self) -> None:
        """Does what no report sets off, such as the verdict on a trial whose last pair never ends."""
        complaint = ""
        while not self._stopping.wait(_RETRY_SECONDS):
            try:
                self.writer.follow_trials()
                self.fleet.save_roster()
                complaint = ""
            except Exception as error:
                if complaint != str(error):
                    complaint = str(error)
                    _LOG.error("the fleet's records cannot be kept up, and will be tried again: %s", error)

    def _warm_up(self) -> None:
        try:
            if not self.library.ledger.queue_length():
                start_reader()
                self.worker.warm_up(self._likeliest_program(), self._stopping.is_set)
        except Exception as error:
            if not self._stopping.is_set():
                _LOG.warning("the probe worker could not warm up: %s", str(error) or "it died")

    def _likeliest_program(self) -> Callable[[], Program] | None:
        """A loader of the composition that is most used. Others load when they are probed."""
        objects, ledger, settings = self.library.objects, self.library.ledger, self.writer.settings
        if not any(SELECTORS[name].terms for name in (settings.selector, *settings.allowed_selectors)):
            return None
        names = most_used(self.library)
        return functools.partial(lineup(objects, names[0], ledger.live()).load, objects) if names else None

    def _decide(self, proposal_id: str) -> None:
        def report(stage: str, done: int, total: int) -> None:
            interim = self.progress.interim if stage == self.progress.stage else None
            self.progress = Activity(proposal_id=proposal_id, stage=stage, done=done, total=total, interim=interim)

        def note_interim(interim: Interim) -> None:
            self.progress = self.progress.model_copy(update={"interim": interim})

        def stop() -> bool:
            # A rollback that met a full disk must not wait for the end of a probe.
            self.writer.settle()
            proposal = self.library.ledger.proposal(proposal_id)
            return self._stopping.is_set() or proposal is None or proposal.state != "probing"

        note_engine = functools.partial(self._once_writable, self.writer.note_engine, proposal_id)
        failure = MarshalError(Code.PROBE_FAILED, f"the probe worker died {MAX_CRASHES} times")
        for _ in range(MAX_CRASHES):
            try:
                report("starting", 0, 0)
                case = self._pools.claiming(functools.partial(self._once_writable, self.writer.open_case, proposal_id))
                judgement = self.worker.judge(case, report, stop, note_engine, note_interim)
                if not stop() and self._once_writable(self.writer.conclude, case, judgement) is None:
                    _LOG.info("what %s was compared with has changed, so it is probed again", proposal_id)
                return
            except WorkerDiedError:
                _LOG.warning("the probe worker died while it probed %s", proposal_id)
            except StorageError:
                raise
            except Exception as error:
                failure = as_marshal_error(error)
                break
        if not self._stopping.is_set() and failure.code != Code.CANCELLED:
            self._once_writable(self.writer.abandon, proposal_id, failure)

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
