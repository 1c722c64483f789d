"""The robot's own files: the release that it runs, and the episodes that the governor has yet to record."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import write_file
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import EpisodeRecord, Release
from skill_marshal_core.robot.episode import Episode
from skill_marshal_core.schema import digest

_LOG = logging.getLogger("skill_marshal.robot")


@dataclass(frozen=True)
class Deployment:
    """A release that is verified, warm and ready to run. An episode holds on to one."""

    release: Release
    programs: dict[str, Program]


class ReleaseCache:
    def __init__(self, folder: Path) -> None:
        self._objects, self._current = ObjectStore(folder / "objects"), folder / "release.json"

    def install(self, release: Release, fetch: Callable[[str], bytes]) -> Deployment:
        """Fetches what is missing, verifies and warms it, and only then makes it the release to boot from."""
        for object_id in sorted(release.object_ids()):
            if not self._objects.has(object_id):
                content = fetch(object_id)
                if digest(content) != object_id:
                    raise MarshalError(Code.BAD_FILE, f"the file that came for {object_id[:12]} has another SHA-256")
                self._objects.put(content)
        deployment = self._deploy(release)
        write_file(self._current, release.model_dump_json().encode())
        for path in self._objects.folder.iterdir():
            if path.name not in release.object_ids():
                path.unlink()
        return deployment

    def restore(self) -> Deployment | None:
        """The release that was last installed, if any."""
        if not self._current.exists():
            return None
        return self._deploy(Release.model_validate_json(self._current.read_bytes()))

    def _deploy(self, release: Release) -> Deployment:
        objects = self._objects
        programs = {
            name: objects.program(objects.composition(each), release) for name, each in release.compositions.items()
        }
        for program in programs.values():
            Episode(program).answer({name: np.zeros(size) for name, size in program.task.features.items()}, None)
        return Deployment(release, programs)


class Outbox:
    """A queue on disk, so that no episode is lost while the governor is away. A full disk spills into memory."""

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
        while self._queue:
            entry = self._queue[0]
            try:
                return EpisodeRecord.model_validate_json(entry.read_bytes()) if isinstance(entry, Path) else entry
            except (FileNotFoundError, ValueError):
                _LOG.error("dropping the damaged episode record %s", entry)
                self.remove_oldest()
        return None

    def remove_oldest(self) -> None:
        entry = self._queue.popleft()
        # A record that cannot be removed is sent again after a restart, and is stored once.
        if isinstance(entry, Path):
            with contextlib.suppress(OSError):
                entry.unlink()
