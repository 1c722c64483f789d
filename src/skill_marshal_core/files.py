"""Where shipped and cached files live, and how a file is read and written safely."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError


def shipped(*parts: str) -> Path:
    """A path under the shipped `config` or `skills` folder, installed or in a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "_shipped"
    return (installed if installed.is_dir() else package.parents[1]).joinpath(*parts)


def cache_folder() -> Path:
    """The folder for files that can be made again: `SKILL_MARSHAL_CACHE`, or the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SKILL_MARSHAL_CACHE") or home / "skill_marshal")


def data_folder() -> Path:
    """The folder for files that must last, when the user names no other."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "skill_marshal"


def read_file(path: str | Path, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes."""
    try:
        file = Path(path).expanduser()
        if not file.is_file():
            cause = "is not a regular file" if file.exists() else "does not exist"
            raise MarshalError(Code.UNREADABLE_FILE, f"{file.absolute()} {cause}")
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except (OSError, RuntimeError) as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot read {path}: {error}") from error
    if len(content) > limit:
        raise MarshalError(Code.BAD_FILE, f"{path} is larger than the limit of {limit:,} bytes")
    return content


def write_file(path: Path, content: bytes) -> None:
    """Writes all of `content` or nothing, and makes it survive a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
