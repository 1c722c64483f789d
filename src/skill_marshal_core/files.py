"""Where shipped and cached files live, and how a file is read and written safely."""

from __future__ import annotations

import hashlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from skill_marshal_core.errors import Code, MarshalError

LARGE_BYTES = 1 << 20
"""A file past this size is sent in pieces, loaded apart from the control loop, and hashed again only if touched."""

_MOST_DIGESTS = 4096
_DIGESTS: dict[tuple[int, ...], str] = {}
_CONFINEMENT: ContextVar[Sequence[Path] | None] = ContextVar("confinement", default=None)


def shipped(*parts: str) -> Path:
    """A path under the shipped `config` or `skills` folder, installed or in a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "_shipped"
    return (installed if installed.is_dir() else package.parents[1]).joinpath(*parts)


def shipped_skill(skill: str) -> Path:
    """The file of a shipped ECM, such as `pick/reach` or `demo/better`. It need not exist."""
    return shipped("skills", f"{skill}.safetensors")


def cache_folder() -> Path:
    """The folder for files that can be made again: `SKILL_MARSHAL_CACHE`, or the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SKILL_MARSHAL_CACHE") or home / "skill_marshal")


def data_folder() -> Path:
    """The folder for files that must last, when the user names no other."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "skill_marshal"


@contextmanager
def confined_to(folders: Sequence[Path]) -> Iterator[None]:
    """Restricts this thread's `read_file` to files under `folders`, which must be resolved paths.

    That covers a file that another file names, such as a composition's task.
    """
    token = _CONFINEMENT.set(folders)
    try:
        yield
    finally:
        _CONFINEMENT.reset(token)


def read_file(path: str | Path, limit: int) -> bytes:
    """Reads a regular file of at most `limit` bytes, or raises `MarshalError`. It never waits on a pipe or a device."""
    with open_file(path) as stream:
        if (size := os.fstat(stream.fileno()).st_size) > limit:
            raise too_large(path, limit)
        return stream.read(size)


@contextmanager
def open_file(path: str | Path) -> Iterator[BinaryIO]:
    """Opens a file as `read_file` does. A failure to read it is a `MarshalError` too."""
    file = Path(path)
    try:
        file = file.expanduser().absolute()
        _refuse_outside(file, file)
        _refuse_irregular(file, file.stat())
        with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            # The path may have been replaced since it was checked, so what is open is checked again.
            if (link := Path(f"/proc/self/fd/{stream.fileno()}")).is_symlink():
                _refuse_outside(file, link)
            _refuse_irregular(file, os.fstat(stream.fileno()))
            yield stream
    except (FileNotFoundError, NotADirectoryError):
        raise MarshalError(Code.UNREADABLE_FILE, f"{file} does not exist") from None
    except (OSError, RuntimeError, ValueError) as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot read {path}: {error}") from error


def blocks(stream: BinaryIO) -> Iterator[bytes]:
    """The rest of an open file, a mebibyte at a time."""
    while block := stream.read(1 << 20):
        yield block


def file_digest(stream: BinaryIO) -> str:
    """The SHA-256 of a file that has just been opened, in bounded memory."""
    status = os.fstat(stream.fileno())
    if (found := known_digest(status)) is None:
        hashed = hashlib.sha256()
        for block in blocks(stream):
            hashed.update(block)
        note_digest(status, found := hashed.hexdigest())
    return found


def known_digest(status: os.stat_result) -> str | None:
    """The SHA-256 of a large file, if this process has worked it out and the file is untouched since."""
    return _DIGESTS.get(_identity(status))


def note_digest(status: os.stat_result, sha256: str) -> None:
    if status.st_size > LARGE_BYTES:
        if len(_DIGESTS) >= _MOST_DIGESTS:
            _DIGESTS.clear()
        _DIGESTS[_identity(status)] = sha256


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def file_stamp(path: Path) -> tuple[int, ...]:
    """The inode, size and time of last change, which tell that a file was touched. Empty if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns


def too_large(source: object, limit: int) -> MarshalError:
    """The error to raise when `source` has more than `limit` bytes."""
    return MarshalError(Code.BAD_FILE, f"{source} is larger than the limit of {limit:,} bytes")


def _refuse_irregular(file: Path, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise MarshalError(Code.UNREADABLE_FILE, f"{file} is not a regular file")


def _refuse_outside(file: Path, link: Path) -> None:
    folders = _CONFINEMENT.get()
    if folders is not None and not any(map(Path(os.path.realpath(link)).is_relative_to, folders)):
        raise MarshalError(
            Code.UNREADABLE_FILE,
            f"{file} leads outside the folders that proposals may come from ({', '.join(map(str, folders))}); "
            "send the file's content instead, or list its folder in the governor's parameter proposal_folders",
        )


def write_file(path: Path, content: bytes) -> None:
    """Writes all of `content` or nothing, and makes it survive a power cut."""
    write_blocks(path, [content])


def write_blocks(path: Path, content: Iterable[bytes]) -> None:
    """As `write_file`, a block at a time. If `content` raises, nothing is written."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            stream.writelines(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for entry in (path, *new_folders):
        _sync_folder(entry.parent)


def move_file(source: Path, path: Path) -> None:
    """Moves a file within one file system, so that it survives a power cut."""
    path.parent.mkdir(exist_ok=True)
    with source.open("rb") as stream:
        os.fsync(stream.fileno())
    source.replace(path)
    for folder in (path.parent, path.parent.parent):
        _sync_folder(folder)


def remove_files(paths: Sequence[Path]) -> None:
    """Removes files so that they stay removed after a power cut."""
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in paths}:
        _sync_folder(folder)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
