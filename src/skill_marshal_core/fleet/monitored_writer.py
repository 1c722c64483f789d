"""The library's writer for a fleet: it records episodes, runs trials, and rolls back what the monitor finds harmful."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping
from contextlib import nullcontext

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.fleet import pairing, roster
from skill_marshal_core.fleet.check_in import TurnRequest
from skill_marshal_core.fleet.monitor import Watch, keep_episode, refresh_watches, stored_watch
from skill_marshal_core.fleet.planning import next_plan
from skill_marshal_core.fleet.trial_verdicts import conclude_trial, verdict_due
from skill_marshal_core.governance.activation import next_held, release_held
from skill_marshal_core.governance.changes import Command, Rollback
from skill_marshal_core.governance.dispatch import carry_out
from skill_marshal_core.governance.trials import note_hold
from skill_marshal_core.governance.writer import LibraryWriter
from skill_marshal_core.library.pairs import Turn
from skill_marshal_core.library.plan import plan_in_force
from skill_marshal_core.library.records import IN_TRIAL, Decision, EpisodeRecord
from skill_marshal_core.library.storage import StorageError

_LOG = logging.getLogger("skill_marshal.governor")


class MonitoredWriter(LibraryWriter):
    """The library's writer, with the monitor and the robots' plan kept up to date by each change."""

    def add_episode(self, episode: EpisodeRecord) -> None:
        """Records an episode from a robot, and acts on what its trial or the monitor then finds."""

        def write() -> None:
            if self._ledger.release(episode.generation).decision_id != episode.release_id:
                raise MarshalError(Code.UNKNOWN_GENERATION, f"episode {episode.id} ran a release of another library")
            if not self._ledger.has_episode(episode.id):
                roster.note_outcome(self._ledger, episode)
                keep_episode(self._ledger, episode, counted=not episode.trial)
                if episode.trial:
                    pairing.note_ending(self.library, episode)

        self._change(write)
        try:
            if self._harmful(episode.composition):
                self._change(lambda: self._undo(episode.composition), use_reserve=True)
        except MarshalError as error:
            # The episode stays recorded, the status says `harmful`, and the next episode tries again.
            _LOG.error("the monitor cannot roll back a harmful update of %s: %s", episode.composition, error)
        if episode.trial:
            self._try_to_follow_trials()

    def give_turn(self, robot: str, session: str, request: TurnRequest) -> Turn | None:
        """Stores and returns a robot's next turn in a trial, if it has one."""
        if lost := pairing.lost_turn(self._ledger, robot, session, request.trial):
            self._change(lambda: note_hold(self.library, lost, "its scheduler stopped, and never reported the episode"))
        with self._lock, self._ledger.transaction():
            return pairing.give_turn(self._ledger, robot, session, request)

    def store_robots(self, robots: Mapping[str, roster.Heard | None]) -> None:
        with self._lock, self._ledger.transaction():
            roster.store_robots(self._ledger, robots)

    def execute(self, command: Command) -> Decision:
        decision = super().execute(command)
        if not (isinstance(command, Rollback) or getattr(command, "dry_run", False)):
            self._try_to_follow_trials()
        return decision

    def follow_trials(self) -> None:
        """Gives each trial the verdict that is due, and starts those that waited for it. Else it writes nothing."""
        library, settings = self.library, self.settings
        for proposal in self._ledger.proposals(*IN_TRIAL):
            if verdict_due(self._ledger, settings, proposal):
                self._change(functools.partial(conclude_trial, library, settings, proposal.id))
        if next_held(library, settings):
            self._change(lambda: release_held(library, settings, "it no longer waits for another's trial", "trial"))

    def _try_to_follow_trials(self) -> None:
        """What led here is stored, so it must not be refused. A governor calls `follow_trials` again and again."""
        try:
            self.follow_trials()
        except MarshalError as error:
            _LOG.error("a trial cannot go on until this is mended: %s", error)

    def _put_in_force(self, whole: bool) -> None:
        before = plan_in_force(self._ledger)
        if (plan := next_plan(self._ledger, self.settings, None if whole else before)) != before:
            with self._ledger.transaction() if whole else nullcontext():
                self._ledger.set_fact("library", "plan", plan.model_dump(mode="json"))

    def _follow_change(self) -> None:
        refresh_watches(self._ledger, self.library.objects, self.settings)

    def _harmful(self, composition: str) -> Watch | None:
        watch = stored_watch(self._ledger, composition) if self.settings.monitor else None
        return watch if watch and watch.finding and watch.finding.state == "harmful" else None

    def _undo(self, composition: str) -> None:
        """Undoes that update alone. Where this is refused, as an unprobed mix can be, all since it goes too."""
        if (watch := self._harmful(composition)) is None or watch.finding is None:
            return
        why = {"reason": watch.finding.detail, "evidence": watch.finding.evidence}
        command = Rollback(actor="monitor", abort_episode=self.settings.monitor_aborts, **why)
        whole = command.model_copy(update={"generation": watch.generation - 1})
        if watch.generation < self._ledger.head().generation:
            try:
                carry_out(self.library, command.model_copy(update={"update": watch.generation}), self.settings)
                return
            except StorageError:
                raise
            except MarshalError as error:
                _LOG.warning("the update of %s cannot be undone alone: %s", composition, error)
        carry_out(self.library, whole, self.settings)
