"""All that the commands ask of a governor's side, wherever that is. `skill_marshal_ros.remote` is the far one."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from skill_marshal_core.api import unix_socket
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.api.messages import AskStatus, Propose, Receipt, queue
from skill_marshal_core.api.status import Status, read_status
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance.changes import Command
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.governance.saved_settings import changed, saved_terms
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Decision, EpisodeRecord, Record
from skill_marshal_core.library.replica import Snapshot, pulled, take_snapshot
from skill_marshal_core.library.timeline import Run, runs
from skill_marshal_core.sim.versions import software

_RECENT = 5
_STATUS_SECONDS = 2.0


class Overview(Record):
    """The present, with the latest few releases and decisions. The decisions come without their evidence."""

    status: Status
    releases: list[Run]
    decisions: list[Decision]


class History(Record):
    releases: list[Run]
    decisions: list[Decision]


class Episodes(Record):
    episodes: list[EpisodeRecord]


class Link(Protocol):
    """Lists are the latest entries, oldest first."""

    def propose(self, offer: Offer) -> Receipt: ...
    def execute(self, command: Command) -> Decision: ...
    def overview(self) -> Overview: ...
    def history(self, limit: int) -> History: ...
    def episodes(self, limit: int) -> Episodes: ...
    def verdict(self, proposal_id: str) -> Decision: ...
    def snapshot(self) -> Snapshot: ...
    def file(self, object_id: str) -> bytes: ...
    def close(self) -> None: ...


class LocalLink:
    """A library on this machine.

    Attributes:
        stand_in: The governor that this process runs, from a proposal that found none until `close`.
    """

    def __init__(self, folder: Path, changes: Mapping[str, object] | None = None) -> None:
        """`changes` are to the settings of a stand-in."""
        self._folder, self._changes = folder, dict(changes or {})
        self.stand_in: Governor | None = None

    def propose(self, offer: Offer) -> Receipt:
        def alone() -> Receipt:
            selector = Settings().pick_selector(offer.selector)
            terms = saved_terms(self._folder) or Settings.model_validate({"selector": selector})
            self.stand_in = Governor(self._folder, changed(terms, self._changes, "--set"))
            return queue(self.stand_in, offer)

        def through_governor() -> Receipt:
            if self._changes:
                raise MarshalError(Code.BAD_PARAMETER, "a governor is running, and keeps its own settings; drop --set")
            return unix_socket.ask(self._folder, Propose(offer=offer), Receipt)

        with Library(self._folder) as library:
            library.active()
        return unix_socket.reach_writer(self._folder, alone, through_governor)

    def execute(self, command: Command) -> Decision:
        return unix_socket.submit(self._folder, command)

    def overview(self) -> Overview:
        with Library(self._folder) as library:
            library.active()
            recent = [each.model_copy(update={"evidence": {}}) for each in library.ledger.decisions(_RECENT)]
            return Overview(status=self._status(library), releases=self._runs(library, _RECENT), decisions=recent)

    def history(self, limit: int) -> History:
        with Library(self._folder) as library:
            return History(releases=self._runs(library, limit), decisions=library.ledger.decisions(limit))

    def episodes(self, limit: int) -> Episodes:
        with Library(self._folder) as library:
            return Episodes(episodes=library.ledger.episodes(limit))

    def verdict(self, proposal_id: str) -> Decision:
        with Library(self._folder) as library:
            return library.ledger.verdict(proposal_id)

    def snapshot(self) -> Snapshot:
        with Library(self._folder) as library:
            terms = saved_terms(self._folder)
            settings = terms.model_dump(mode="json") if terms else None
            return take_snapshot(library, settings=settings, software=software("native"))

    def file(self, object_id: str) -> bytes:
        with Library(self._folder) as library:
            return library.objects.get(object_id)

    def close(self) -> None:
        if self.stand_in is not None:
            self.stand_in.close()

    def _status(self, library: Library) -> Status:
        with contextlib.suppress(OSError, MarshalError):
            return unix_socket.ask(self._folder, AskStatus(), Status, _STATUS_SECONDS)
        return read_status(library, Settings(monitor=False)).model_copy(
            update={"monitor_detail": "no governor answers"}
        )

    def _runs(self, library: Library, limit: int) -> list[Run]:
        """A pulled copy has no record of the past."""
        return [] if pulled(self._folder) else runs(library.ledger, limit)
