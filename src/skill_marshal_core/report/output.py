"""Saves a report where the user asked."""

from __future__ import annotations

from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import write_file


def save(path: Path, content: bytes) -> None:
    try:
        write_file(path, content)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: {cause}") from error
