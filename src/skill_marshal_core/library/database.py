"""The SQLite file under the ledger: its format, its transactions, and its failures as errors with a cause."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.library.storage import StorageError

FORMAT = 1


class Database:
    """Threads may share it. Any number of processes may read; only the holder of the library's lock writes."""

    def __init__(self, path: Path, writable: bool) -> None:
        self._path = path
        self._lock = threading.RLock()
        with self._reporting():
            # A reader opens it for writing too, so that it can undo the transaction of a writer that was killed.
            address = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'rw'}"
            self._db = sqlite3.connect(address, 30, isolation_level=None, check_same_thread=False, uri=True)
            ((found,),) = self.query("PRAGMA user_version")
            if found > FORMAT:
                raise MarshalError(Code.BAD_FILE, f"{path} has library format {found}; this version reads {FORMAT}")
            self.query("PRAGMA synchronous = EXTRA" if writable else "PRAGMA query_only = ON")
            if found == 0:
                if not writable:
                    # Its writer has yet to make the tables, so it reads as empty.
                    self._db.close()
                    self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
                schema = Path(__file__).with_name("schema.sql").read_text()
                self._db.executescript(f"BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT;")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the writes inside it are stored, or none."""
        with self._lock:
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
            message = f"cannot use the ledger {self._path}: {error}"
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
