"""The library's one writer. Each change is stored, then published, then made live."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.matchups import Case, matchups, next_attempt
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import confined_to
from skill_marshal_core.fleet.monitor import keep_episode, watch
from skill_marshal_core.governance.changes import Command, Rollback
from skill_marshal_core.governance.dispatch import carry_out
from skill_marshal_core.governance.folders import proposal_folders
from skill_marshal_core.governance.history import about, activate, move_anchor, record
from skill_marshal_core.governance.intake import Offer, admit, refuse_full_queue, refuse_quarantined
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, Decision, EpisodeRecord, Proposal
from skill_marshal_core.library.storage import StorageError

Publish = Callable[[Decision], None]

_LOG = logging.getLogger("skill_marshal.governor")


class Authority:
    """Threads may share it."""

    def __init__(self, library: Library, settings: Settings, publish: Publish | None = None) -> None:
        """With no `publish` nobody listens, and decisions wait in the ledger for the next governor."""
        self.library, self.settings = library, settings
        self._ledger, self._publish = library.ledger, publish
        self._lock = threading.RLock()
        self._announced = self._stuck_on = ""

    def exclusive(self) -> AbstractContextManager[object]:
        """Within it, no other thread changes the ledger or stores a file."""
        return self._lock

    def confined(self) -> AbstractContextManager[None]:
        """Within it, a path that a proposal names must lie in the folders that proposals may come from."""
        return confined_to(proposal_folders(self.settings, self.library.folder))

    @contextmanager
    def _change(self) -> Iterator[None]:
        with self._lock:
            with self._ledger.transaction():
                yield
            self.settle()

    def settle(self) -> None:
        """Publishes what is stored and makes its release live. After a crash, this finishes the work.

        A disk that fails here leaves the rest to the next call: the change is stored, so it must not be refused.
        """
        with self._lock:
            try:
                if self._publish is None:
                    for generation in self._ledger.not_yet_live():
                        self._ledger.mark_live(generation)
                else:
                    for decision in self._ledger.unpublished():
                        self._announce(decision, self._publish)
                        self._finish(decision)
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
                self._ledger.mark_live(decision.generation)

    def propose(self, offer: Offer) -> Proposal:
        """Checks an offer and queues it. Once this returns, the proposal survives a crash."""
        refuse_full_queue(self.library, self.settings)
        with self.confined():
            proposal, files = admit(self.library, self.settings, offer)
        with self._lock:
            refuse_full_queue(self.library, self.settings)
            for content in files:
                self.library.objects.put(content)
            with self._change():
                return self._ledger.save_proposal(proposal)

    def open_case(self, proposal_id: str) -> Case:
        """Starts an attempt, or resumes the one that was interrupted if the release is the same."""
        with self._change():
            proposal, release = self._undecided(proposal_id), self._ledger.head()
            if missing := (proposal.ecms.keys() - release.ecms) or (
                proposal.compositions.keys() - release.compositions
            ):
                raise MarshalError(Code.UNKNOWN_SKILL, f"'{min(missing)}' is no longer in the release")
            if not self.settings.may_activate(proposal.selector):
                proposal = proposal.model_copy(update={"dry_run": True})
            if not proposal.dry_run:
                refuse_quarantined(self.library, proposal)
            found = matchups(self._ledger, self.library.objects, release, proposal)
            if proposal.state == "queued" or proposal.generation != release.generation:
                proposal = next_attempt(self._ledger, proposal, release.generation)
                if proposal.selector == "certified" and not proposal.dry_run:
                    spent = self._ledger.facts("attempts")
                    for subject in proposal.subjects:
                        self._ledger.set_fact("attempts", subject, spent.get(subject, 0) + 1)
            return Case(self._ledger.save_proposal(proposal), self.settings, found)

    def conclude(self, case: Case, judgement: Judgement) -> Decision | None:
        """Stores a verdict. None means that the release or an anchor has moved, so it must be probed again."""
        with self._change():
            proposal = self._undecided(case.proposal.id)
            if self._is_stale(case):
                self._ledger.save_proposal(proposal, state="queued")
                return None
            evidence = {**judgement.evidence.model_dump(mode="json"), "proposer_reason": proposal.reason}
            if proposal.dry_run:
                allowed = self.settings.may_activate(proposal.selector)
                note = "a dry run" if allowed else f"a dry run, since {proposal.selector} is not in allowed_selectors"
                self._ledger.save_proposal(proposal, state="closed")
                reason = f"{judgement.reason} ({note})"
                return record(
                    self._ledger,
                    about(proposal, kind="dry_run", verdict=judgement.verdict, reason=reason, evidence=evidence),
                )
            for subject, winner in judgement.evidence.better.items():
                if winner == "incumbent":
                    move_anchor(self._ledger, subject, proposal.generation)
            waits = judgement.verdict == "accept" and self.settings.needs_approval
            reason = f"{judgement.reason}; it awaits approval" if waits else judgement.reason
            decision = about(proposal, kind="verdict", verdict=judgement.verdict, reason=reason, evidence=evidence)
            if judgement.verdict == "accept" and not waits:
                return activate(self._ledger, proposal, decision)
            state = {"accept": "awaiting_approval", "inconclusive": "inconclusive", "reject": "closed"}
            self._ledger.save_proposal(proposal, state=state[judgement.verdict])
            return record(self._ledger, decision)

    def abandon(self, proposal_id: str, error: MarshalError) -> None:
        """Closes a proposal that could not be judged, unless it has its verdict. Its attempt stays spent."""
        with self._change():
            proposal = self._ledger.proposal(proposal_id)
            if proposal is not None and proposal.state in IN_QUEUE:
                self._ledger.save_proposal(proposal, state="closed")
                kind = "dry_run" if proposal.dry_run else "verdict"
                verdict = "cancelled" if error.code == Code.CANCELLED else "error"
                evidence = {"code": int(error.code)}
                record(
                    self._ledger, about(proposal, kind=kind, verdict=verdict, reason=error.message, evidence=evidence)
                )

    def add_episode(self, episode: EpisodeRecord) -> None:
        """Records an episode from the robot, and rolls back if the monitor then rejects the release."""
        with self._change():
            if self._ledger.release(episode.generation).decision_id != episode.release_id:
                raise MarshalError(Code.UNKNOWN_GENERATION, f"episode {episode.id} ran a release of another library")
            keep_episode(self._ledger, episode)
        # The episode stays recorded even if the monitor cannot act on it.
        with self._lock:
            finding = watch(self._ledger, self.library.objects, self.settings)
            if finding.state == "harmful":
                abort, evidence = self.settings.monitor_aborts, finding.evidence
                self.execute(Rollback(actor="monitor", reason=finding.detail, abort_episode=abort, evidence=evidence))

    def execute(self, command: Command) -> Decision:
        """A rollback is the safety action, so it alone may use the reserve. `settle` takes back what is left."""
        with self._lock:
            if isinstance(command, Rollback):
                self.library.reserve.give_up()
            try:
                with self._change():
                    return carry_out(self.library, command)
            except MarshalError:
                self.library.reserve.refill()
                raise

    def _undecided(self, proposal_id: str) -> Proposal:
        proposal = self._ledger.proposal(proposal_id)
        if proposal is None or proposal.state not in IN_QUEUE:
            raise MarshalError(Code.WRONG_STATE, f"proposal {proposal_id} is not in the queue")
        return proposal

    def _is_stale(self, case: Case) -> bool:
        """Binding the matchups again also raises if one of their files was damaged during the probe."""
        release = self._ledger.head()
        if release.generation != case.proposal.generation:
            return True
        now = matchups(self._ledger, self.library.objects, release, case.proposal)
        return [matchup.generation for matchup in now] != [matchup.generation for matchup in case.matchups]
