"""The library's folder, and the lock that gives it one writer."""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path
from typing import IO

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import data_folder
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Release
from skill_marshal_core.library.storage import Reserve


def library_folder(given: str | Path | None = None) -> Path:
    """`given`, or `SKILL_MARSHAL_LIBRARY`, or a folder among the user's data."""
    return Path(given or os.environ.get("SKILL_MARSHAL_LIBRARY") or data_folder() / "library").expanduser()


class Library:
    """`ledger.sqlite`, the files in `objects/`, cached probes in `probes/`, and a `reserve` of disk space."""

    def __init__(self, folder: Path, writable: bool = False) -> None:
        """Opens it. A writer takes the lock, and creates the library if there is none."""
        self.folder = folder
        self.objects = ObjectStore(folder / "objects")
        self.probe_cache = folder / "probes"
        self.reserve = Reserve(folder / "reserve")
        path = folder / "ledger.sqlite"
        if not writable and not path.is_file():
            raise self._empty()
        self._lock = _take_lock(folder) if writable else None
        try:
            self.ledger = Ledger(path, writable)
        except BaseException:
            self._release_lock()
            raise
        if writable:
            self.objects.remove_partial_files()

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

    def close(self) -> None:
        self.ledger.close()
        self._release_lock()

    def _release_lock(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def __enter__(self) -> Library:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _take_lock(folder: Path) -> IO[str]:
    """The kernel drops this lock when its holder dies, so there is never a stale one to clear."""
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
