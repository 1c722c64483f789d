"""Records the robot's episodes, and rolls back an update that the monitor finds harmful."""

from __future__ import annotations

import logging

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.fleet.monitor import Watch, keep_episode, refresh_watches, stored_watch
from skill_marshal_core.governance.changes import Rollback
from skill_marshal_core.governance.dispatch import carry_out
from skill_marshal_core.governance.writer import LibraryWriter
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.library.storage import StorageError

_LOG = logging.getLogger("skill_marshal.governor")


class MonitoredWriter(LibraryWriter):
    """The library's writer, with the monitor kept up to date by each change."""

    def add_episode(self, episode: EpisodeRecord) -> None:
        """Records an episode from the robot, and rolls back if the monitor then rejects an update."""

        def write() -> None:
            if self._ledger.release(episode.generation).decision_id != episode.release_id:
                raise MarshalError(Code.UNKNOWN_GENERATION, f"episode {episode.id} ran a release of another library")
            keep_episode(self._ledger, episode)

        self._change(write)
        try:
            if self._harmful(episode.composition):
                self._change(lambda: self._undo(episode.composition), use_reserve=True)
        except MarshalError as error:
            # The episode stays recorded, the status says `harmful`, and the next episode tries again.
            _LOG.error("the monitor cannot roll back a harmful update of %s: %s", episode.composition, error)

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
