"""The library's folder, and the lock that gives it one writer."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import data_folder, file_stamp
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.pinned import LooseFile
from skill_marshal_core.library.postponing import slowly
from skill_marshal_core.library.records import Release
from skill_marshal_core.library.storage import Reserve


def library_folder(given: str | Path | None = None) -> Path:
    """`given`, or `SKILL_MARSHAL_LIBRARY`, or a folder among the user's data."""
    return Path(given or os.environ.get("SKILL_MARSHAL_LIBRARY") or data_folder() / "library").expanduser()


class Library:
    """An open library: `ledger.sqlite`, the files in `objects/`, cached `probes/`, and a `reserve` of disk space."""

    def __init__(self, folder: Path, writable: bool = False) -> None:
        """Opens it. A writer takes the lock, and creates the library if there is none."""
        self.folder = folder
        self.objects = ObjectStore(folder / "objects")
        self.probe_cache = folder / "probes"
        self.reserve = Reserve(folder / "reserve")
        path = folder / "ledger.sqlite"
        # The files are looked at first. A first adoption marks the ledger before it stores any.
        has_files = not self.objects.is_empty()
        if has_files and file_stamp(path)[1:2] in ((), (0,)):
            raise self._lost_ledger()
        if not writable and not path.is_file():
            raise self._empty()
        with contextlib.ExitStack() as opened:
            if writable:
                opened.enter_context(_take_lock(folder))
            self.ledger = opened.enter_context(contextlib.closing(Ledger(path, writable)))
            if has_files and not (self.ledger.fact("library", "founded") or self.ledger.head().generation):
                raise self._lost_ledger()
            self._opened = opened.pop_all()
        if writable:
            self.objects.remove_partial_files()

    def store(self, files: Iterable[bytes | LooseFile], summaries: Iterable[Summary] = ()) -> None:
        """Stores files, and the summaries of the ECMs among them. Call it outside a transaction."""
        if not self.ledger.fact("library", "founded"):
            with self.ledger.transaction():
                self.ledger.set_fact("library", "founded", True)
        for content in files:
            self.objects.keep(content)
        with self.ledger.transaction():
            for summary in summaries:
                self.ledger.add_summary(summary)

    def summary(self, ecm_id: str) -> Summary | None:
        """A stored ECM's summary. If the ledger has none the file is read, and None means that it is lost."""
        return self.ledger.summary(ecm_id) or slowly(("summary", ecm_id), lambda: self._read_summary(ecm_id))

    def _read_summary(self, ecm_id: str) -> Summary | None:
        from skill_marshal_core.ecm.reader import read_summary

        if not self.objects.has(ecm_id):
            return None
        summary = read_summary(self.objects.get(ecm_id), f"ECM {ecm_id[:12]}")
        if self.ledger.writable:
            self.ledger.add_summary(summary)
        return summary

    def active(self) -> Release:
        """The live release. An empty library is an error."""
        release = self.ledger.live()
        if release.generation == 0:
            raise self._empty()
        return release

    def _empty(self) -> MarshalError:
        return MarshalError(
            Code.EMPTY_LIBRARY,
            f"the library {self.folder} is empty; start it with 'skill-marshal adopt --shipped' or "
            "'skill-marshal adopt FILE --skill NAME'",
        )

    def _lost_ledger(self) -> MarshalError:
        return MarshalError(
            Code.LIBRARY_DAMAGED,
            f"the library {self.folder} holds stored files, but its ledger.sqlite is missing or empty; restore the "
            "ledger from a backup, or move the folder away to start anew",
        )

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Library:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _take_lock(folder: Path) -> IO[str]:
    """Takes the writer's lock. The kernel drops it when its holder dies, so there is never a stale one to clear."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a+")
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write the library {folder}: {error.strerror}") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with lock:
            lock.seek(0)
            holder = f"process {pid}" if (pid := lock.read().strip()) else "another process"
        raise MarshalError(Code.LIBRARY_LOCKED, f"{holder} already governs the library {folder}") from None
    # The pid only serves that message, so a full disk may leave it out.
    with contextlib.suppress(OSError):
        lock.truncate(0)
        os.write(lock.fileno(), f"{os.getpid()}\n".encode())
    return lock
