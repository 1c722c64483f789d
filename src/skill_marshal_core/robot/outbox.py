"""The robot's episodes that the governor has yet to record."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections import deque
from pathlib import Path

from skill_marshal_core.files import write_file
from skill_marshal_core.library.records import EpisodeRecord

_LOG = logging.getLogger("skill_marshal.robot")


class Outbox:
    """Queues finished episodes on disk, so that none is lost while the governor is away.

    If the disk cannot be written, they wait in memory.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "outbox"
        paths = sorted(self._folder.glob("*.json"))
        self._queue: deque[Path | EpisodeRecord] = deque(paths)
        self._numbers = itertools.count(int(paths[-1].stem) + 1 if paths else 0)
        self._spilling = False

    def add(self, episode: EpisodeRecord) -> None:
        path = self._folder / f"{next(self._numbers):012}.json"
        try:
            write_file(path, episode.model_dump_json().encode())
        except OSError as error:
            if not self._spilling:
                _LOG.warning("episodes cannot be stored, and wait in memory for the governor: %s", error)
            self._spilling = True
            self._queue.append(episode)
        else:
            self._spilling = False
            self._queue.append(path)

    def oldest(self) -> EpisodeRecord | None:
        """The oldest episode, which stays queued, or None. Records that cannot be read are logged and skipped."""
        while self._queue:
            entry = self._queue[0]
            try:
                return EpisodeRecord.model_validate_json(entry.read_bytes()) if isinstance(entry, Path) else entry
            except ValueError:
                _LOG.error("dropping the damaged episode record %s", entry)
                self.remove_oldest()
            except OSError as error:
                _LOG.error("an episode record cannot be read, and is left for the next start: %s", error)
                self._queue.popleft()
        return None

    def settle(self, episode_id: str) -> bool:
        """Removes the oldest episode if it has this id, and says whether it did. An answer may come twice."""
        if is_oldest := bool(episode_id and (oldest := self.oldest()) and oldest.id == episode_id):
            self.remove_oldest()
        return is_oldest

    def remove_oldest(self) -> None:
        entry = self._queue.popleft()
        # A record that cannot be removed is sent again after a restart, and is stored once.
        if isinstance(entry, Path):
            with contextlib.suppress(OSError):
                entry.unlink()
