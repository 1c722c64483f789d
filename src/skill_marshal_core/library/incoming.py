"""Files that are on their way into a store. Each grows piece by piece, so that a broken transfer can resume."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import time
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.library.storage import StorageError

MAX_BYTES, MAX_FILES = 64 << 30, 256
"""What the files of one store may hold together while they are on their way."""
KEPT_SECONDS = 24 * 3600
"""How long after its last piece a file can be resumed."""
IDLE_SECONDS = 600
"""How long after its last piece it gives way to one that needs the room."""
_SPARE_BYTES = 64 << 20
"""What a large transfer leaves free on the disk, for the ledger and the robot's episodes."""
_SYNC_BYTES = 16 << 20
"""Unwritten data is kept below this, since another file's sync may have to wait for it."""


def checked_id(object_id: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", object_id):
        raise MarshalError(Code.NOT_FOUND, f"'{object_id:.200}' is not an id; an id is 64 hexadecimal digits")
    return object_id


class Incoming:
    """A folder of files named by the SHA-256 that they should have. Threads and processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._admitted = ("", 0)

    def path(self, object_id: str) -> Path:
        return self.folder / checked_id(object_id)

    def received(self, object_id: str) -> int:
        """How many of a file's bytes are here."""
        try:
            return self.path(object_id).stat().st_size
        except OSError:
            return 0

    def add(self, object_id: str, size: int, offset: int, data: bytes) -> int:
        """Adds a piece of a file of `size` bytes, and returns the offset of the next.

        A piece that is not the next is dropped, so one that is sent twice, or by two senders, does no harm.

        Raises:
            MarshalError: The piece lies outside the file, or there is no room for the file.
        """
        path = self.path(object_id)
        if not 0 <= offset <= size - len(data):
            raise MarshalError(Code.BAD_PARAMETER, f"{len(data):,} bytes at {offset:,} lie outside a file of {size:,}")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if (had := self.received(object_id)) > size:
                path.unlink(missing_ok=True)
            if not path.exists() or self._admitted != (object_id, size) or had % _SYNC_BYTES + len(data) >= _SYNC_BYTES:
                self._make_room(path, size - self.received(object_id))
                self._admitted = object_id, size
            with path.open("ab") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX)
                if stream.seek(0, os.SEEK_END) == offset and data:
                    stream.write(data)
                    stream.flush()
                    if offset // _SYNC_BYTES < stream.tell() // _SYNC_BYTES:
                        os.fsync(stream.fileno())
                elif stream.tell() < size:
                    os.utime(path)
                return stream.tell()
        except OSError as error:
            raise StorageError(f"cannot store a file in {self.folder}: {error.strerror}") from error

    def idle(self, seconds: float) -> list[Path]:
        """The files that have had no piece for `seconds`."""
        return [path for path, status in self._files().items() if time.time() - status.st_mtime >= seconds]

    def expire(self, seconds: float = KEPT_SECONDS) -> None:
        """Removes the files that have had no piece for `seconds`."""
        for path in self.idle(seconds):
            with contextlib.suppress(OSError):
                path.unlink()

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        for path in self.folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                files[path] = path.stat()
        return files

    def _make_room(self, path: Path, more: int) -> None:
        for seconds in (KEPT_SECONDS, IDLE_SECONDS):
            for other in set(self.idle(seconds)) - {path}:
                other.unlink(missing_ok=True)
            files, free = self._files(), shutil.disk_usage(self.folder).free
            if len({*files, path}) > MAX_FILES or sum(each.st_size for each in files.values()) + more > MAX_BYTES:
                cause = f"files on their way may hold {MAX_BYTES:,} bytes together, and number {MAX_FILES}"
            elif more + min(more, _SPARE_BYTES) > free:
                cause = f"its disk has only {free:,} bytes free"
            else:
                return
        raise MarshalError(Code.UNAVAILABLE, f"{self.folder} has no room for {more:,} more bytes: {cause}")
