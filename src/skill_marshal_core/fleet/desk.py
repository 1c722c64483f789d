"""The governor's side of a robot's check-in: it records the episode, gives the next turn, and keeps the roster."""

from __future__ import annotations

import contextlib
import logging

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.fleet.check_in import Permit, Reply, Report
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.fleet.roster import Roster
from skill_marshal_core.library.plan import latest_rollback

_LOG = logging.getLogger("skill_marshal.governor")


class FleetDesk:
    """Answers robots' reports. Its work for one does not grow with their number."""

    def __init__(self, writer: MonitoredWriter) -> None:
        self._writer, self._ledger = writer, writer.library.ledger
        self.roster = Roster(self._ledger)
        self._shared = set[str]()

    def answer(self, report: Report) -> Reply:
        """The episode comes first, so that a turn is never given past a safety hold that the robot knows of."""
        shares_id, settled, refusal, turn = self.roster.hear(report).shares_id, "", "", None
        if shares_id and report.robot not in self._shared:
            _LOG.error("two robots have the id '%s'; each needs its own namespace and id", report.robot)
        (self._shared.add if shares_id else self._shared.discard)(report.robot)
        if episode := report.episode:
            try:
                self._writer.add_episode(episode.model_copy(update={"robot": episode.robot or report.robot}))
                settled = episode.id
            except MarshalError as error:
                settled, refusal = episode.id if error.code < Code.PROBE_FAILED else "", error.message
        if report.request and not (shares_id or refusal):
            # On a disk that cannot be written, the robot runs the live release.
            with contextlib.suppress(MarshalError):
                turn = self._writer.give_turn(report.robot, report.session, report.request)
        return Reply(
            session=report.session,
            number=report.number,
            rolled_back=latest_rollback(self._ledger),
            pinned=self._ledger.fact("pins", report.robot) or 0,
            shares_id=shares_id,
            settled=settled,
            refusal=refusal,
            permit=turn and Permit(episode=turn.episode, is_candidate=turn.is_candidate),
        )

    def save_roster(self) -> None:
        if unsaved := self.roster.unsaved(self._ledger):
            self._writer.store_robots(unsaved)
