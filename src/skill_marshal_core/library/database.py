"""The SQLite file under the ledger: its format, its transactions, and its failures as errors with a cause."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import file_stamp, write_file
from skill_marshal_core.library.migrations import FORMAT, migrate
from skill_marshal_core.library.storage import StorageError


class Database:
    """A connection to the ledger's file. Thread-safe.

    Any number of processes may read, and only the holder of the library's lock writes. The writer migrates an older
    format, after a backup. A reader leaves the file alone, and migrates a copy in memory.
    """

    def __init__(self, path: Path, writable: bool) -> None:
        self.path, self.writable = path, writable
        self._lock = threading.RLock()
        with self._reporting():
            # A reader opens it for writing too, so that it can undo the transaction of a writer that was killed.
            self._db = _connect(f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'rw'}")
            self._opened = file_stamp(path)
            try:
                self._make_current()
            except BaseException:
                self._db.close()
                raise

    def _make_current(self) -> None:
        ((found,),) = self.query("PRAGMA user_version")
        if found > FORMAT:
            raise MarshalError(Code.BAD_FILE, f"{self.path} has library format {found}; this version reads {FORMAT}")
        self.query("PRAGMA synchronous = EXTRA")
        if found < FORMAT:
            if not self.writable:
                stored, self._db = self._db, _connect(":memory:")
                with closing(stored):
                    stored.backup(self._db)
                ((found,),) = self.query("PRAGMA user_version")
            elif found:
                self._keep_backup(self.path.with_name(f"ledger.format-{found}.sqlite"))
            migrate(self._db, found, self.path.parent)
        self.query(f"PRAGMA query_only = {not self.writable}")

    def _keep_backup(self, path: Path) -> None:
        try:
            write_file(path, self.path.read_bytes())
        except OSError as error:
            raise StorageError(f"cannot back the ledger up as {path} before upgrading it: {error.strerror}") from error

    def was_touched(self) -> bool:
        """Whether the file has been written, replaced or removed since it was opened."""
        return file_stamp(self.path) != self._opened

    def refuse_if_replaced(self) -> None:
        """Raises if the path no longer leads to the file that is open, as after a restore from a backup."""
        if file_stamp(self.path)[:1] != self._opened[:1]:
            raise StorageError(f"the ledger {self.path} was removed or replaced while in use; restart the governor")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the writes inside it are stored, or none."""
        with self._lock:
            self.refuse_if_replaced()
            self.query("BEGIN IMMEDIATE")
            try:
                yield
                self.query("COMMIT")
            finally:
                if self._db.in_transaction:
                    self._db.rollback()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            message = f"cannot use the ledger {self.path}: {error}"
            if isinstance(error, sqlite3.OperationalError):
                raise StorageError(message) from error
            raise MarshalError(Code.LIBRARY_DAMAGED, message) from error

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._lock, self._reporting():
            return self._db.execute(sql, values).fetchall()

    def backup(self, path: Path) -> None:
        """Copies the ledger as of one moment, even while it is being written."""
        with self._lock, self._reporting(), closing(sqlite3.connect(path)) as copy:
            self._db.backup(copy)


def _connect(address: str) -> sqlite3.Connection:
    return sqlite3.connect(address, 30, isolation_level=None, check_same_thread=False, uri=True)
