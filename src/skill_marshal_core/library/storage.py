"""The error for a library's disk that cannot be written, and the space held back for a rollback on a full one."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError

RESERVE_BYTES = 1 << 20


class StorageError(MarshalError):
    """The disk is full, read-only or failing. Nothing of the write was kept, and it may be tried again."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.LIBRARY_DAMAGED, message)
        self.args = (message,)


class Reserve:
    """A file that only takes up space, so that a rollback can be stored on a full disk. It never raises."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def give_up(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    def refill(self) -> None:
        """Takes as much as there is room for. A file system could compress zeros away, so the bytes are random."""
        with contextlib.suppress(OSError), self._path.open("ab", buffering=0) as file:
            file.write(os.urandom(max(RESERVE_BYTES - file.tell(), 0)))
