"""The library's one writer. Each change is stored, then published, then made live."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.matchups import Case
from skill_marshal_core.evaluation.settings import OF_THE_FLEET, Settings, changed
from skill_marshal_core.files import confined_to
from skill_marshal_core.governance import attempts, late_atomic, states, verdicts
from skill_marshal_core.governance.changes import Adopt, Command, Revise, Rollback
from skill_marshal_core.governance.dispatch import carry_out
from skill_marshal_core.governance.folders import proposal_folders
from skill_marshal_core.governance.intake import Offer, examine, refuse_full_queue
from skill_marshal_core.governance.saved_settings import note_settings
from skill_marshal_core.governance.validity import lapse_outdated
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.postponing import postponing
from skill_marshal_core.library.records import Decision, Proposal, new_id
from skill_marshal_core.library.storage import StorageError

Publish = Callable[[Decision], None]
Result = TypeVar("Result")

_LOG = logging.getLogger("skill_marshal.governor")


class LibraryWriter:
    """Makes every change to the library: stores it, publishes it, then marks it live. Thread-safe.

    Its lock is held only while the ledger changes, so that a rollback never waits for a file to be read or stored.

    Attributes:
        settings: The library's. Each proposal may have some of its own besides.
    """

    def __init__(self, library: Library, settings: Settings, publish: Publish | None = None) -> None:
        """With no `publish` nobody listens, and decisions wait in the ledger for the next governor."""
        self.library, self.settings = library, settings
        self._ledger, self._publish = library.ledger, publish
        self._lock, self._files_lock = threading.RLock(), threading.RLock()
        self._announced = self._stuck_on = ""

    def storing(self) -> AbstractContextManager[object]:
        """Within it, no other thread stores a file. Rollbacks go on."""
        return self._files_lock

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Within it, no other thread changes the ledger or stores a file."""
        with self._files_lock, self._lock:
            yield

    def confined(self) -> AbstractContextManager[None]:
        """Within it, a path that a proposal names must lie in the folders that proposals may come from."""
        return confined_to(proposal_folders(self.settings, self.library.folder))

    def _change(self, write: Callable[[], Result], use_reserve: bool = False) -> Result:
        """Runs `write` in one transaction, and then settles. What it reads `slowly` is read with no lock held."""

        def attempt() -> Result:
            with self._lock:
                if use_reserve:
                    self.library.reserve.give_up()
                with self._ledger.transaction():
                    result = write()
                    self._follow_change()
                self.settle()
                return result

        try:
            return postponing(attempt)
        except MarshalError:
            self.library.reserve.refill()
            raise

    def _follow_change(self) -> None:
        """A subclass's chance to store more, at the end of each change's transaction."""

    def settle(self) -> None:
        """Publishes what is stored and makes its release live. After a crash, this finishes the work.

        A disk that fails here leaves the rest to the next call: the change is stored, so it must not be refused.
        """
        with self._lock:
            try:
                if self._publish is None:
                    for generation in self._ledger.not_yet_live():
                        with self._ledger.transaction():
                            self._mark_live(generation)
                else:
                    for decision in self._ledger.unpublished():
                        self._announce(decision, self._publish)
                        self._finish(decision)
                self._put_in_force(whole=True)
            except StorageError as error:
                if self._publish is None:
                    raise StorageError(f"a decision is stored and not yet in force: {error}") from error
                if self._stuck_on != self._announced:
                    self._stuck_on = self._announced
                    _LOG.error("decision %s is stored, and takes effect once this is mended: %s", self._stuck_on, error)
            else:
                self.library.reserve.refill()

    def _announce(self, decision: Decision, publish: Publish) -> None:
        if self._announced != decision.id:
            publish(decision)
            self._announced = decision.id

    def _finish(self, decision: Decision) -> None:
        with self._ledger.transaction():
            self._ledger.mark_published(decision.id)
            if decision.activated:
                self._mark_live(decision.generation)

    def _mark_live(self, generation: int) -> None:
        self._ledger.mark_live(generation)
        self._put_in_force(whole=False)

    def _put_in_force(self, whole: bool) -> None:
        """A subclass's chance to make more live: as a release goes live, and `whole` once all is published."""

    def record_settings(self, actor: str, before: Settings | None = None) -> None:
        """Records how `settings` differ from the library's last, and lapses the proposals that they outdate."""

        def write() -> None:
            note_settings(self._ledger, self.settings, actor, before)
            lapse_outdated(self.library, self.settings)

        self._change(write)

    def propose(
        self, offer: Offer, own_settings: Mapping[str, object] | None = None, proposal_id: str = ""
    ) -> Proposal:
        """Checks an offer and queues it, with settings that hold for it alone. It then survives a crash."""
        if barred := OF_THE_FLEET.intersection(own_settings or ()):
            cause = f"{min(barred)} holds for every proposal; give it in the governor's parameters"
            raise MarshalError(Code.BAD_PARAMETER, f"--set: {cause}")
        terms = changed(self.settings, own_settings or {}, "--set")
        refuse_full_queue(self.library, terms)
        with self.confined():
            examined = examine(self.library, terms, offer)
        own = terms.model_dump(mode="json", include=set(own_settings or ()))
        proposal = examined.proposal.model_copy(update={"id": proposal_id or new_id(), "own_settings": own})

        def write() -> Proposal:
            queued = states.advance(self._ledger, proposal, "propose")
            if not proposal.subjects:
                verdicts.record_mending(self._ledger, queued, examined.mends)
            return queued

        with self._files_lock:
            refuse_full_queue(self.library, terms)
            self.library.store(examined.files, examined.summaries)
            return self._change(write)

    def open_case(self, proposal_id: str, claim: attempts.Claim | None = None) -> Case:
        """Starts an attempt, on the streams that it can `claim`, or resumes one that was interrupted or extended."""
        return self._change(lambda: attempts.open_case(self.library, self.settings, proposal_id, claim))

    def note_engine(self, proposal_id: str, task_id: str, engine: str) -> None:
        """Records the engine that a running attempt uses for a task."""
        self._change(lambda: attempts.note_engine(self._ledger, proposal_id, task_id, engine))

    def conclude(self, case: Case, judgement: Judgement) -> Decision | None:
        """Stores a verdict. None means that what it was compared with has changed, so it must be probed again."""

        def write() -> Decision | None:
            decision = verdicts.conclude(self.library, self.settings, case, judgement)
            lapse_outdated(self.library, self.settings)
            return decision

        return self._change(write)

    def complete_atomic(self, proposal_id: str, found: late_atomic.Completed | None) -> None:
        """Stores the whole atomic probe of a proposal that has its verdict. None says that it cannot be had."""
        self._change(lambda: late_atomic.store(self._ledger, proposal_id, found))

    def abandon(self, proposal_id: str, error: MarshalError) -> None:
        """Takes a proposal that could not be judged out of the queue. Its attempt stays spent."""
        self._change(lambda: verdicts.abandon(self._ledger, proposal_id, error))

    def execute(self, command: Command) -> Decision:
        """Carries out a command. A rollback is the safety action, so it alone may use the disk's reserve."""
        with self._files_lock if isinstance(command, Adopt | Revise) else nullcontext():
            return self._change(lambda: carry_out(self.library, command, self.settings), isinstance(command, Rollback))
