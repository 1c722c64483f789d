"""Files named by the SHA-256 of their content. The library and the robot's cache each keep such a store."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from skill_marshal_core.ecm.contract import PinnedFile
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import (
    LARGE_BYTES,
    blocks,
    file_digest,
    file_stamp,
    known_digest,
    move_file,
    note_digest,
    open_file,
    write_blocks,
    write_file,
)
from skill_marshal_core.library.incoming import Incoming, checked_id
from skill_marshal_core.library.pinned import LooseFile, pinned_in
from skill_marshal_core.library.postponing import slowly
from skill_marshal_core.library.records import Release
from skill_marshal_core.library.storage import StorageError
from skill_marshal_core.library.transfer import Fetch, Piece, Source
from skill_marshal_core.schema import digest

if TYPE_CHECKING:
    from skill_marshal_core.composition.machine import Program
    from skill_marshal_core.composition.spec import Composition
    from skill_marshal_core.ecm.format import Ecm
    from skill_marshal_core.tasks.spec import Task

_SETTLED_NANOSECONDS = 10**8
"""A file's time moves in ticks, so the stamp of one that is younger may hide a change."""


class ObjectStore:
    """A folder of files named by their SHA-256. Every read is checked against its id.

    The files that an ECM pins lie in it too, and count as part of that ECM.

    Attributes:
        incoming: The files that are on their way into it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.incoming = Incoming(folder.parent / "incoming")
        self._unsaved: dict[str, bytes] = {}
        self._loose: dict[str, set[Path]] = {}
        self._parsed: dict[str, Ecm] | None = None

    def put(self, content: bytes) -> str:
        """Stores `content`, which also mends a damaged copy of it, and returns its id."""
        object_id = digest(content)
        if not self.has(object_id):
            with self._storing(object_id) as path:
                write_file(path, content)
        if len(content) > LARGE_BYTES:
            self._drop_incoming(object_id)
        return object_id

    def keep(self, file: bytes | LooseFile) -> None:
        """Stores a file. A loose one is moved if it is incoming, and else copied in bounded memory."""
        if not isinstance(file, LooseFile):
            self.put(file)
        elif self.has(file.id):
            self._drop_incoming(file.id)
        elif file.path.parent in (self.folder, self.incoming.folder):
            source = self.arrived(file.id).path
            with self._storing(file.id) as path:
                move_file(source, path)
        else:
            with open_file(file.path) as stream, self._storing(file.id) as path:
                write_blocks(path, _checked_blocks(stream, file))

    def receive(self, object_id: str, size: int, offset: int, data: bytes) -> int:
        """Takes a piece of an upload, as a `PutPiece`. A file that is stored already need not be sent."""
        if not data and self.size(object_id) == size and self.has(object_id):
            return size
        return self.incoming.add(object_id, size, offset, data)

    def arrived(self, object_id: str) -> LooseFile:
        """A file that is stored, or has come in whole.

        Raises:
            MarshalError: It has not come, or has another SHA-256. Then it is dropped, so that it can be sent anew.
        """
        if self.has(object_id):
            return LooseFile(object_id, self.folder / object_id)
        try:
            with (path := self.incoming.path(object_id)).open("rb") as stream:
                if file_digest(stream) == object_id:
                    return LooseFile(object_id, path)
        except OSError:
            raise MarshalError(Code.NOT_FOUND, f"no file with id {object_id} has been sent") from None
        self._drop_incoming(object_id)
        raise _another_file(object_id)

    def fetch_missing(self, object_ids: Iterable[str], fetch: Fetch) -> int:
        """Stores a checked copy of each file that is absent or damaged, and of those that they pin.

        A file that an earlier call left unfinished is resumed. Returns how many files were fetched.
        """
        source = fetch if isinstance(fetch, Source) else Source(lambda each, *_: Piece.whole(fetch(each)))
        fetched = 0
        for object_id in sorted(object_ids):
            fetched += self._fetch(object_id, source)
            fetched += sum(self._fetch(each.sha256, source) for each in self.pinned(object_id).values())
        return fetched

    def _fetch(self, object_id: str, source: Source) -> bool:
        if self.has(object_id):
            return False
        piece = source.piece(object_id, self.incoming.received(object_id))
        if len(piece.data) == piece.size:
            if digest(piece.data) != object_id:
                raise _another_file(object_id)
            self.put(piece.data)
            return True
        while (done := self.incoming.add(object_id, piece.size, piece.offset, piece.data)) < piece.size:
            source.progress(object_id, done, piece.size)
            piece = source.piece(object_id, done)
        source.progress(object_id, done, piece.size)
        self.keep(LooseFile(object_id, self.incoming.path(object_id)))
        return True

    @contextlib.contextmanager
    def _storing(self, object_id: str) -> Iterator[Path]:
        try:
            yield (path := self.folder / object_id)
            note_digest(path.stat(), object_id)
        except OSError as error:
            raise StorageError(f"cannot store a file in {self.folder}: {error.strerror}") from error

    def _drop_incoming(self, object_id: str) -> None:
        with contextlib.suppress(OSError):
            self.incoming.path(object_id).unlink()

    def remove_partial_files(self) -> None:
        """Clears away what a killed writer left, and transfers given up long ago. Only the one writer may call it."""
        for path in self.folder.glob(".*.partial"):
            with contextlib.suppress(OSError):
                path.unlink()
        self.incoming.expire()

    def with_unsaved(self, contents: Sequence[bytes | LooseFile]) -> ObjectStore:
        """A view that also holds `contents`, which are not stored."""
        view = ObjectStore(self.folder)
        for content in contents:
            if isinstance(content, LooseFile):
                view._loose.setdefault(content.id, set()).add(content.path.parent)
            else:
                view._unsaved[digest(content)] = content
        return view

    def remembering(self) -> ObjectStore:
        """A view for one piece of work, which reads and parses each ECM once."""
        view = ObjectStore(self.folder)
        view._unsaved, view._loose, view._parsed = self._unsaved, self._loose, {}
        return view

    def has(self, object_id: str) -> bool:
        """Whether this one file is there and whole."""
        try:
            self.check(object_id)
        except MarshalError:
            return False
        return True

    def is_empty(self) -> bool:
        return not any(self.folder.glob("[!.]*"))

    def size(self, object_id: str) -> int | None:
        """The bytes of a stored file, or None if there is none."""
        stamp = file_stamp(self.folder / checked_id(object_id))
        return stamp[1] if stamp else None

    def pinned(self, object_id: str) -> dict[str, PinnedFile]:
        """The files that an ECM pins, by name. A lost file, or one of another kind, pins none."""
        try:
            with self.open(object_id) as stream:
                return pinned_in(stream)
        except MarshalError:
            return {}

    def with_pinned(self, object_id: str) -> list[str]:
        """An id, and then those of the files that it pins."""
        return [object_id, *(each.sha256 for each in self.pinned(object_id).values())]

    def damaged(self, object_ids: Iterable[str]) -> set[str]:
        """Reads the files, and returns the ids of those that are missing or damaged, or pin one that is."""
        wanted = frozenset(object_ids)
        return slowly(("damaged", wanted), lambda: set(filter(self._lost_part, wanted))) if wanted else set()

    def lost_path(self, object_id: str) -> Path:
        """Where a good copy belongs, for an id that `damaged` gave: its own file, or one that it pins."""
        return self.folder / (slowly(("lost part", object_id), lambda: self._lost_part(object_id)) or object_id)

    def _lost_part(self, object_id: str) -> str | None:
        return next((each for each in self.with_pinned(object_id) if not self.has(each)), None)

    def looks_whole(self, object_id: str) -> bool:
        """A quick `damaged`. It reads a file only if it was touched, and goes by a large pinned file's size."""
        stamp = file_stamp(self.folder / object_id)
        is_settled = stamp and time.time_ns() - stamp[-1] > _SETTLED_NANOSECONDS
        pinned = (_pinned_if_whole if is_settled else _pinned_if_whole.__wrapped__)(self.folder, object_id, stamp)
        return pinned is not None and all(map(self._may_be_whole, pinned))

    def _may_be_whole(self, file: PinnedFile) -> bool:
        if file.size <= LARGE_BYTES:
            return self.has(file.sha256)
        try:
            status = (self.folder / file.sha256).stat()
        except OSError:
            return False
        return status.st_size == file.size and known_digest(status) in (None, file.sha256)

    @contextlib.contextmanager
    def open(self, object_id: str) -> Iterator[BinaryIO]:
        """Opens a file, and does not check it. A failure to read it is a `MarshalError`."""
        if object_id in self._unsaved:
            yield io.BytesIO(self._unsaved[object_id])
            return
        path = self.folder / checked_id(object_id)
        try:
            with path.open("rb") as stream:
                yield stream
        except FileNotFoundError:
            raise MarshalError(Code.NOT_FOUND, f"{self.folder} holds no file with id {object_id}") from None
        except OSError as error:
            raise MarshalError(Code.LIBRARY_DAMAGED, f"cannot read {path}: {error.strerror}") from error

    def check(self, object_id: str) -> None:
        """Raises `MarshalError` unless this one file is there and whole. It takes bounded memory."""
        if object_id not in self._unsaved and object_id not in self._loose:
            with self.open(object_id) as stream:
                self._expect(object_id, file_digest(stream))

    def get(self, object_id: str) -> bytes:
        if object_id in self._unsaved:
            return self._unsaved[object_id]
        with self.open(object_id) as stream:
            status, content = os.fstat(stream.fileno()), stream.read()
        note_digest(status, found := digest(content))
        self._expect(object_id, found)
        return content

    def piece(self, object_id: str, offset: int, length: int) -> Piece:
        """Up to `length` bytes of a file. Only a small file is checked here, so the receiver checks what it gets."""
        if (self.size(object_id) or 0) <= LARGE_BYTES:
            self.check(object_id)
        with self.open(object_id) as stream:
            size = stream.seek(0, os.SEEK_END)
            offset = stream.seek(min(offset, size))
            return Piece(stream.read(length), offset, size)

    def _expect(self, object_id: str, found: str) -> None:
        if found != object_id:
            raise MarshalError(
                Code.LIBRARY_DAMAGED,
                f"{self.folder / object_id} is damaged: its content no longer has that SHA-256; "
                "put a good copy in its place",
            )

    def ecm(self, object_id: str) -> Ecm:
        """A checked ECM, whose `folder` holds the files that it pins."""
        from skill_marshal_core.ecm.format import parse_ecm

        parsed = {} if self._parsed is None else self._parsed
        if object_id not in parsed:
            content = self.get(object_id)
            parsed[object_id] = parse_ecm(content, f"ECM {object_id[:12]}", self._folder_of(object_id))
        return parsed[object_id]

    def _folder_of(self, ecm_id: str) -> Path:
        pinned = self.pinned(ecm_id)
        if pinned and (folders := set.intersection(*(self._loose.get(each.sha256, set()) for each in pinned.values()))):
            return min(folders).absolute()
        for name, each in pinned.items():
            try:
                ObjectStore(self.folder).check(each.sha256)
            except MarshalError as error:
                raise MarshalError(
                    Code.LIBRARY_DAMAGED, f"ECM {ecm_id[:12]} needs its file '{name}': {error}"
                ) from None
        return self.folder.absolute()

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
def _pinned_if_whole(folder: Path, object_id: str, stamp: tuple[int, ...]) -> list[PinnedFile] | None:
    objects = ObjectStore(folder)
    return list(objects.pinned(object_id).values()) if objects.has(object_id) else None


def _checked_blocks(stream: BinaryIO, file: LooseFile) -> Iterator[bytes]:
    hashed = hashlib.sha256()
    for block in blocks(stream):
        hashed.update(block)
        yield block
    if hashed.hexdigest() != file.id:
        raise MarshalError(Code.BAD_FILE, f"{file.path} changed while it was read")


def _another_file(object_id: str) -> MarshalError:
    return MarshalError(Code.BAD_FILE, f"the file that came for {object_id[:12]} has another SHA-256")
