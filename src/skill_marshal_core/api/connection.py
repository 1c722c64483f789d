"""Connects a command to a library: through its governor if one runs, and else in this process.

What changes a library is imported where it is used, so that `status` and `history` start quickly.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from skill_marshal_core.api.status import AskStatus, Status, read_status
from skill_marshal_core.api.unix_socket import ask
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.settings import OF_THE_MACHINE, Settings, changed
from skill_marshal_core.fleet.trial_reports import TrialReport, latest_trials, unblinded
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Decision, EpisodeRecord, Record, new_id
from skill_marshal_core.library.replica import Snapshot, pulled, refuse_replica, take_snapshot
from skill_marshal_core.library.timeline import Run, runs
from skill_marshal_core.library.transfer import Piece, Progress, no_progress

if TYPE_CHECKING:
    from skill_marshal_core.api.governor import Governor
    from skill_marshal_core.api.messages import Receipt
    from skill_marshal_core.governance.changes import Adopt, Command
    from skill_marshal_core.governance.intake import Offer
    from skill_marshal_core.library.upkeep import Sweep

_RECENT = 5
_STATUS_SECONDS = 2.0
_PATIENCE = 10.0
"""Seconds to wait for a lock's holder to start listening, or to let go."""
_EDITOR = "settings.json"
"""The actor of a change of settings that no governor made."""
_TAKES_NO_UPLOADS = "either a path or the file's bytes"
"""How a governor from before uploads refuses a file that was sent ahead."""

Result = TypeVar("Result")


class Overview(Record):
    """The present, with the latest few releases and decisions. The decisions come without their evidence."""

    status: Status
    releases: list[Run]
    decisions: list[Decision]


class History(Record):
    """The latest releases, decisions and trials."""

    releases: list[Run]
    decisions: list[Decision]
    trials: tuple[TrialReport, ...] = ()


class Episodes(Record):
    """The robots' latest episodes."""

    episodes: list[EpisodeRecord]


class Link(Protocol):
    """All that a command asks of a governor's side. `skill_marshal_ros.remote` has the one over ROS.

    Lists are the latest entries, oldest first.

    Attributes:
        progress: Is told how the upload of each large file goes.
    """

    progress: Progress

    def propose(self, offer: Offer) -> Receipt: ...
    def execute(self, command: Command) -> Decision: ...
    def overview(self) -> Overview: ...
    def history(self, limit: int) -> History: ...
    def episodes(self, limit: int) -> Episodes: ...
    def verdict(self, proposal_id: str) -> Decision: ...
    def snapshot(self) -> Snapshot: ...
    def file(self, object_id: str) -> bytes: ...
    def piece(self, object_id: str, offset: int, length: int) -> Piece: ...
    def close(self) -> None: ...


class LocalLink:
    """The `Link` to a library on this machine.

    Attributes:
        own_governor: The one that this process runs, from a proposal or an extension that found none until `close`.
    """

    def __init__(self, folder: Path, changes: Mapping[str, object] | None = None) -> None:
        """`changes` are a proposal's own settings. Those of the machine, such as `workers`, hold for the process."""
        self._folder, self._changes, self._proposal_id = folder, dict(changes or {}), ""
        self.own_governor: Governor | None = None
        self.progress: Progress = no_progress

    @property
    def stand_in(self) -> Governor | None:
        """The released name of `own_governor`."""
        return self.own_governor

    def propose(self, offer: Offer) -> Receipt:
        from skill_marshal_core.api.messages import Propose, Receipt
        from skill_marshal_core.api.uploading import send_ahead

        refuse_replica(self._folder)
        with Library(self._folder) as library:
            library.active()
        sent = send_ahead(offer, library.objects.receive, self.progress)

        def alone() -> Receipt:
            governor, self._proposal_id = self._start_governor(), new_id()
            own = {name: value for name, value in self._changes.items() if name not in OF_THE_MACHINE}
            with governor.choosing:
                proposal = governor.propose(sent, own, self._proposal_id)
                if not proposal.dry_run:
                    governor.resume()
            return Receipt.of(offer, proposal)

        def through_governor() -> Receipt:
            if self._changes:
                raise MarshalError(Code.BAD_PARAMETER, "a governor is running, and keeps its own settings; drop --set")
            try:
                return ask(self._folder, Propose(offer=sent), Receipt)
            except MarshalError as error:
                if sent == offer or not error.message.endswith(_TAKES_NO_UPLOADS):
                    raise
                return ask(self._folder, Propose(offer=offer), Receipt)

        return reach_writer(self._folder, alone, through_governor)

    def execute(self, command: Command) -> Decision:
        from skill_marshal_core.governance.changes import Extend

        if not isinstance(command, Extend):
            return submit(self._folder, command, self.progress)

        def alone() -> Decision:
            governor = self._start_governor()
            if (proposal := governor.library.ledger.find_proposal(command.proposal_id)).state == "inconclusive":
                self._proposal_id = proposal.id
            with governor.choosing:
                decision = governor.execute(command)
                governor.resume()
            return decision

        return reach_writer(self._folder, alone, lambda: ask(self._folder, command, Decision))

    def cancel(self) -> None:
        """Cancels the proposal that this process set out to judge, if it is still in the queue."""
        if self.own_governor is not None:
            self.own_governor.cancel(self._proposal_id)

    def _start_governor(self) -> Governor:
        from skill_marshal_core.api.governor import Governor
        from skill_marshal_core.governance.saved_settings import UNGOVERNED, library_settings

        if self.own_governor is None:
            with Library(self._folder) as library:
                library.active()
                saved = library_settings(library)
            machine = {name: value for name, value in self._changes.items() if name in OF_THE_MACHINE}
            self.own_governor = Governor(self._folder, changed(saved or UNGOVERNED, machine, "--set"), None, False)
            if saved:
                self.own_governor.writer.record_settings(_EDITOR)
        return self.own_governor

    def overview(self) -> Overview:
        with Library(self._folder) as library:
            library.active()
            recent = [each.model_copy(update={"evidence": {}}) for each in library.ledger.decisions(_RECENT)]
            return Overview(status=self._status(library), releases=self._runs(library, _RECENT), decisions=recent)

    def history(self, limit: int) -> History:
        with Library(self._folder) as library:
            decisions, trials = library.ledger.decisions(limit), latest_trials(library.ledger, limit)
            return History(releases=self._runs(library, limit), decisions=decisions, trials=trials)

    def episodes(self, limit: int) -> Episodes:
        with Library(self._folder) as library:
            return Episodes(episodes=[unblinded(library.ledger, each) for each in library.ledger.episodes(limit)])

    def verdict(self, proposal_id: str) -> Decision:
        with Library(self._folder) as library:
            return library.ledger.verdict(proposal_id)

    def snapshot(self) -> Snapshot:
        from skill_marshal_core.governance.saved_settings import library_settings
        from skill_marshal_core.sim.versions import software

        with Library(self._folder) as library:
            terms = library_settings(library)
            settings = terms.portable() if terms else None
            return take_snapshot(library, settings=settings, software=software("native"))

    def file(self, object_id: str) -> bytes:
        with Library(self._folder) as library:
            return library.objects.get(object_id)

    def piece(self, object_id: str, offset: int, length: int) -> Piece:
        return ObjectStore(self._folder / "objects").piece(object_id, offset, length)

    def close(self) -> None:
        if self.own_governor is not None:
            self.own_governor.close()

    def _status(self, library: Library) -> Status:
        with contextlib.suppress(OSError, MarshalError):
            return ask(self._folder, AskStatus(), Status, _STATUS_SECONDS)
        return read_status(library, Settings(monitor=False)).model_copy(
            update={"monitor_detail": "no governor answers"}
        )

    def _runs(self, library: Library, limit: int) -> list[Run]:
        """The latest releases. A pulled copy has no record of the past."""
        return [] if pulled(self._folder) else runs(library.ledger, limit)


def submit(folder: Path, command: Command, progress: Progress = no_progress) -> Decision:
    """Has `command` carried out on the library in `folder`."""
    from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
    from skill_marshal_core.governance.changes import Adopt, Revise, Rollback
    from skill_marshal_core.governance.revision import measured
    from skill_marshal_core.governance.saved_settings import UNGOVERNED, library_settings

    def alone() -> Decision:
        with Library(folder, writable=True) as library:
            if isinstance(command, Rollback):
                return MonitoredWriter(library, _settings_for_rollback(library)).execute(command)
            writer = MonitoredWriter(library, (saved := library_settings(library)) or UNGOVERNED)
            if saved:
                writer.record_settings(_EDITOR)
            return writer.execute(command)

    # What takes seconds comes first, since with no governor the lock would keep a rollback waiting.
    refuse_replica(folder)
    if isinstance(command, Adopt):
        command = _sent_ahead(folder, command, progress)
    else:
        with Library(folder) as library:
            library.active()
            if isinstance(command, Revise):
                command = measured(library, library_settings(library) or UNGOVERNED, command)
    return reach_writer(folder, alone, lambda: ask(folder, command, Decision))


def _sent_ahead(folder: Path, command: Adopt, progress: Progress) -> Adopt:
    """Verifies an adoption's files, and copies those that its ECMs pin to where the library takes them from."""
    from skill_marshal_core.api.uploading import send_pinned
    from skill_marshal_core.governance.adoption import check_pinned, read_versions

    read_versions(command)
    objects = ObjectStore(folder / "objects")
    for each in command.skills:
        send_pinned(each.content, each.folder, f"'{each.label}'", objects.receive, progress)
    skills = tuple(each.model_copy(update={"folder": ""}) for each in command.skills)
    check_pinned(objects, sent := command.model_copy(update={"skills": skills}))
    return sent


def _settings_for_rollback(library: Library) -> Settings:
    """The library's settings. If their file is damaged a rollback still goes ahead, under the ledger's copy."""
    from skill_marshal_core.governance.saved_settings import UNGOVERNED, library_settings

    try:
        return library_settings(library) or UNGOVERNED
    except MarshalError:
        return changed(UNGOVERNED, library.ledger.fact("library", "settings") or {"approval": "always"}, "the ledger")


def collect_garbage(folder: Path, dry_run: bool) -> Sweep:
    """Has the files that nothing refers to removed from the library in `folder`."""
    from skill_marshal_core.api.messages import Collect
    from skill_marshal_core.library.upkeep import Sweep, sweep

    def alone() -> Sweep:
        with Library(folder, writable=True) as library:
            return sweep(library, dry_run)

    with Library(folder) as library:
        library.active()
    return reach_writer(folder, alone, lambda: ask(folder, Collect(dry_run=dry_run), Sweep))


def reach_writer(folder: Path, alone: Callable[[], Result], through_governor: Callable[[], Result]) -> Result:
    """The result of `alone`, which takes the library's lock, or if a governor holds that, of `through_governor`."""
    refuse_replica(folder)
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return alone()
        except MarshalError as error:
            if error.code != Code.LIBRARY_LOCKED or time.monotonic() > deadline:
                raise
        try:
            return through_governor()
        except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
            time.sleep(0.1)
