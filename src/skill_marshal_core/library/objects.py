"""Files named by the SHA-256 of their content. The library and the robot's cache each keep such a store."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import file_stamp, write_file
from skill_marshal_core.library.postponing import slowly
from skill_marshal_core.library.records import Release
from skill_marshal_core.library.storage import StorageError
from skill_marshal_core.schema import digest

if TYPE_CHECKING:
    from skill_marshal_core.composition.machine import Program
    from skill_marshal_core.composition.spec import Composition
    from skill_marshal_core.ecm.format import Ecm
    from skill_marshal_core.tasks.spec import Task

_SETTLED_NANOSECONDS = 10**8
"""A file's time moves in ticks, so the stamp of one that is younger may hide a change."""


class ObjectStore:
    """A folder of files named by their SHA-256. Every read is checked against its id."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unsaved: dict[str, bytes] = {}
        self._parsed: dict[str, Ecm] | None = None

    def put(self, content: bytes) -> str:
        """Stores `content`, which also mends a damaged copy of it, and returns its id."""
        object_id = digest(content)
        if not self.has(object_id):
            try:
                write_file(self.folder / object_id, content)
            except OSError as error:
                raise StorageError(f"cannot store a file in {self.folder}: {error.strerror}") from error
        return object_id

    def fetch_missing(self, object_ids: Iterable[str], fetch: Callable[[str], bytes]) -> int:
        """Stores a checked copy of each file that is absent or damaged, and returns how many those were."""
        missing = [object_id for object_id in sorted(object_ids) if not self.has(object_id)]
        for object_id in missing:
            if digest(content := fetch(object_id)) != object_id:
                raise MarshalError(Code.BAD_FILE, f"the file that came for {object_id[:12]} has another SHA-256")
            self.put(content)
        return len(missing)

    def remove_partial_files(self) -> None:
        """Clears away what a killed writer left. Only the store's one writer may call it."""
        for path in self.folder.glob(".*.partial"):
            with contextlib.suppress(OSError):
                path.unlink()

    def with_unsaved(self, contents: list[bytes]) -> ObjectStore:
        """A view that also holds `contents`, in memory only."""
        view = ObjectStore(self.folder)
        view._unsaved = {digest(content): content for content in contents}
        return view

    def remembering(self) -> ObjectStore:
        """A view for one piece of work, which reads and parses each ECM once."""
        view = ObjectStore(self.folder)
        view._unsaved, view._parsed = self._unsaved, {}
        return view

    def has(self, object_id: str) -> bool:
        try:
            self.get(object_id)
        except MarshalError:
            return False
        return True

    def is_empty(self) -> bool:
        return not any(self.folder.glob("[!.]*"))

    def damaged(self, object_ids: Iterable[str]) -> set[str]:
        """Reads the files, and returns the ids of those that are missing or damaged."""
        wanted = frozenset(object_ids)
        return slowly(("damaged", wanted), lambda: {each for each in wanted if not self.has(each)}) if wanted else set()

    def looks_whole(self, object_id: str) -> bool:
        """As `has`, but reads a file only if it has been touched since this process last did."""
        stamp = file_stamp(self.folder / object_id)
        is_settled = stamp and time.time_ns() - stamp[-1] > _SETTLED_NANOSECONDS
        return _was_whole(self.folder, object_id, stamp) if is_settled else self.has(object_id)

    def get(self, object_id: str) -> bytes:
        if object_id in self._unsaved:
            return self._unsaved[object_id]
        if not re.fullmatch(r"[0-9a-f]{64}", object_id):
            raise MarshalError(Code.NOT_FOUND, f"'{object_id}' is not an id; an id is 64 hexadecimal digits")
        path = self.folder / object_id
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise MarshalError(Code.NOT_FOUND, f"{self.folder} holds no file with id {object_id}") from None
        except OSError as error:
            raise MarshalError(Code.LIBRARY_DAMAGED, f"cannot read {path}: {error.strerror}") from error
        if digest(content) != object_id:
            raise MarshalError(
                Code.LIBRARY_DAMAGED,
                f"{path} is damaged: its content no longer has that SHA-256; put a good copy in its place",
            )
        return content

    def ecm(self, object_id: str) -> Ecm:
        from skill_marshal_core.ecm.format import parse_ecm

        parsed = {} if self._parsed is None else self._parsed
        if object_id not in parsed:
            parsed[object_id] = parse_ecm(self.get(object_id), f"ECM {object_id[:12]}")
        return parsed[object_id]

    def task(self, object_id: str) -> Task:
        return _parse_task(self.get(object_id))

    def composition(self, object_id: str) -> Composition:
        return _parse_composition(self.get(object_id))

    def program(self, composition: Composition, release: Release) -> Program:
        """`composition`, driven by the ECMs of `release`."""
        from skill_marshal_core.composition.machine import Program

        wanted = [skill for skill in composition.skills if skill in release.ecms]
        # With a skill missing, all are loaded, so that the error lists the valid ones.
        skills = wanted if wanted == composition.skills else list(release.ecms)
        return Program(composition, {skill: self.ecm(release.ecms[skill].id) for skill in skills})


@functools.lru_cache(maxsize=1024)
def _parse_task(content: bytes) -> Task:
    from skill_marshal_core.tasks.spec import Task

    return Task.model_validate_json(content)


@functools.lru_cache(maxsize=1024)
def _parse_composition(content: bytes) -> Composition:
    from skill_marshal_core.composition.spec import Composition

    return Composition.model_validate_json(content)


@functools.lru_cache(maxsize=8192)
def _was_whole(folder: Path, object_id: str, stamp: tuple[int, ...]) -> bool:
    return ObjectStore(folder).has(object_id)
