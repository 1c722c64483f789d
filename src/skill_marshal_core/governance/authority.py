"""The library's one writer. Each change is stored, then published, then made live."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.governance import commands
from skill_marshal_core.governance.adoption import adopted_release
from skill_marshal_core.governance.case import Case, matchups, next_attempt
from skill_marshal_core.governance.evidence import Judgement
from skill_marshal_core.governance.intake import Offer, admit, refuse_quarantined
from skill_marshal_core.governance.monitor import watch
from skill_marshal_core.governance.releases import about, activate, because, move_anchor, record, roll_back
from skill_marshal_core.governance.settings import Settings
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Decision, EpisodeRecord, Proposal

Publish = Callable[[Decision], None]


class Authority:
    """Threads may share it."""

    def __init__(self, library: Library, settings: Settings, publish: Publish | None = None) -> None:
        """With no `publish` nobody listens, and decisions wait in the ledger for the next governor."""
        self.library, self.settings = library, settings
        self._ledger, self._publish = library.ledger, publish
        self._lock = threading.RLock()

    @contextmanager
    def _change(self) -> Iterator[None]:
        with self._lock:
            with self._ledger.transaction():
                yield
            self.settle()

    def settle(self) -> None:
        """Publishes what is stored and makes its release live. After a crash, this finishes the work."""
        with self._lock:
            for decision in self._ledger.unpublished():
                if self._publish is not None:
                    self._publish(decision)
                with self._ledger.transaction():
                    if self._publish is not None:
                        self._ledger.mark_published(decision.id)
                    if decision.activated:
                        self._ledger.mark_live(decision.generation)

    def propose(self, offer: Offer) -> Proposal:
        """Checks an offer and queues it. Once this returns, the proposal survives a crash."""
        proposal, files = admit(self.library, self.settings, offer)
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
            if proposal is not None and proposal.state in ("queued", "probing"):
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
            self._ledger.add_episode(episode)
            finding = watch(self._ledger, self.library.objects, self.settings)
            if finding.state == "harmful":
                abort, evidence = self.settings.monitor_aborts, finding.evidence
                command = commands.Rollback(
                    actor="monitor", reason=finding.detail, abort_episode=abort, evidence=evidence
                )
                roll_back(self._ledger, command)

    def execute(self, command: commands.Command) -> Decision:
        with self._change():
            match command:
                case commands.Adopt():
                    return self._adopt(command)
                case commands.Review():
                    return self._review(command)
                case commands.Rollback():
                    return roll_back(self._ledger, command)
                case commands.Pause():
                    return self._pause(command)
                case commands.Anchor():
                    return self._anchor(command)
                case commands.Pardon():
                    return self._pardon(command)

    def _undecided(self, proposal_id: str) -> Proposal:
        proposal = self._ledger.proposal(proposal_id)
        if proposal is None or proposal.state not in ("queued", "probing"):
            raise MarshalError(Code.WRONG_STATE, f"proposal {proposal_id} is not in the queue")
        return proposal

    def _is_stale(self, case: Case) -> bool:
        release = self._ledger.head()
        if release.generation != case.proposal.generation:
            return True
        now = matchups(self._ledger, self.library.objects, release, case.proposal)
        return [matchup.generation for matchup in now] != [matchup.generation for matchup in case.matchups]

    def _adopt(self, command: commands.Adopt) -> Decision:
        if self._ledger.facts("pause"):
            raise MarshalError(Code.WRONG_STATE, "activations are paused; 'skill-marshal resume' lifts that")
        release = adopted_release(self.library.objects, self._ledger.head(), command)
        ecms = {version.skill: release.ecms[version.skill] for version in command.skills}
        what = f"adopted {', '.join([*ecms, *(composition.name for composition in command.compositions)])}"
        reason = because(what, command.reason)
        decision = Decision(kind="adoption", reason=reason, skill=next(iter(ecms), ""), ecms=ecms, actor=command.actor)
        return record(self._ledger, decision, release)

    def _review(self, command: commands.Review) -> Decision:
        waiting = {each.id: each for each in self._ledger.proposals("awaiting_approval", "inconclusive", "held")}
        proposal = waiting.get(command.proposal_id)
        if proposal is None and (history := self._ledger.decisions(1, command.proposal_id)) and command.proposal_id:
            last = history[0]
            cause = last.reason if last.kind == "lapse" else "it is closed, or the release has changed since its probe"
            raise MarshalError(Code.WRONG_STATE, f"proposal {command.proposal_id} cannot be reviewed: {cause}")
        if proposal is None:
            raise MarshalError(Code.NOT_FOUND, unknown("proposal to review", command.proposal_id, waiting))
        if not command.actor.strip():
            raise MarshalError(Code.BAD_PARAMETER, "a review needs an actor: the name of the person who decides")
        resolving = proposal.state == "inconclusive"
        if resolving and not command.reason.strip():
            raise MarshalError(Code.BAD_PARAMETER, "resolving an inconclusive proposal needs a reason")
        decision = about(
            proposal,
            kind="resolution" if resolving else "approval",
            verdict="accept" if command.approve else "reject",
            reason=because(f"{'approved' if command.approve else 'declined'} by {command.actor}", command.reason),
            actor=command.actor,
        )
        if command.approve:
            return activate(self._ledger, proposal, decision)
        self._ledger.save_proposal(proposal, state="closed")
        return record(self._ledger, decision)

    def _pause(self, command: commands.Pause) -> Decision:
        reason = because(f"activations are {'paused' if command.paused else 'resumed'}", command.reason)
        self._ledger.set_fact("pause", "reason", reason if command.paused else None)
        decision = Decision(kind="pause" if command.paused else "resume", reason=reason, actor=command.actor)
        decision = record(self._ledger, decision)
        if not command.paused and (held := self._ledger.proposals("held")):
            activate(
                self._ledger,
                held[0],
                about(held[0], kind="activation", reason="the pause has ended", actor=command.actor),
            )
        return decision

    def _anchor(self, command: commands.Anchor) -> Decision:
        release = self._ledger.release(command.generation)
        for subject in self._ledger.facts("anchors").keys() & {*release.ecms, *release.compositions}:
            move_anchor(self._ledger, subject, release.generation)
        reason = because(f"generation {release.generation} is the anchor", command.reason)
        return record(self._ledger, Decision(kind="anchor", reason=reason, actor=command.actor))

    def _pardon(self, command: commands.Pardon) -> Decision:
        quarantine = self._ledger.facts("quarantine")
        found = [object_id for object_id in quarantine if command.object_id and object_id.startswith(command.object_id)]
        if len(found) != 1:
            choices = [f"{object_id[:12]} ({what})" for object_id, what in quarantine.items()]
            raise MarshalError(Code.NOT_FOUND, unknown("id in quarantine", command.object_id, choices))
        self._ledger.set_fact("quarantine", found[0], None)
        reason = because(f"{quarantine[found[0]]} is out of quarantine", command.reason)
        return record(self._ledger, Decision(kind="pardon", reason=reason, actor=command.actor))
