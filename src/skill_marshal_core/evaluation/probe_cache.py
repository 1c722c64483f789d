"""Finished probes on disk, within a bound. A decision holds its own evidence, so any entry may go."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from pathlib import Path
from typing import Any

from skill_marshal_core.files import write_file
from skill_marshal_core.schema import digest_of

MAX_ENTRIES = 10_000
MAX_BYTES = 256 << 20

_LOG = logging.getLogger("skill_marshal.probes")


class ProbeCache:
    """The cache, for one proposal or command. Processes may share its folder, and its failure stops no probe."""

    def __init__(self, folder: Path | None) -> None:
        """With no `folder`, nothing is kept."""
        self._folder = folder
        self._pruned = self._warned = False

    def load(self, key: str) -> Any:
        """The value under `key`, or None unless it is there and whole."""
        if self._folder is None:
            return None
        path = self._folder / f"{key}.json"
        with contextlib.suppress(OSError):
            os.utime(path)
        try:
            entry = json.loads(path.read_bytes())
            return entry["value"] if entry["check"] == digest_of([key, entry["value"]]) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def save(self, key: str, value: object) -> None:
        """Stores a value. Only the first save prunes, so a probe never pushes out what it would need to resume."""
        if self._folder is None:
            return
        if not self._pruned:
            self.prune()
        try:
            entry = {"check": digest_of([key, value]), "value": value}
            write_file(self._folder / f"{key}.json", json.dumps(entry).encode())
        except OSError as error:
            if not self._warned:
                self._warned = True
                _LOG.warning("cannot cache a probe: %s", error)

    def prune(self) -> None:
        """Removes the entries that were used longest ago, down to the bound."""
        self._pruned, entries, total = True, [], 0
        for path in self._folder.glob("*") if self._folder else ():
            with contextlib.suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
            total += size
            if count > MAX_ENTRIES or total > MAX_BYTES:
                with contextlib.suppress(OSError):
                    path.unlink()
