"""The settings of a library's last governor, kept so that whoever judges in its absence does so on its terms."""

from __future__ import annotations

import json
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import read_file, write_file
from skill_marshal_core.library.replica import pulled
from skill_marshal_core.schema import MAX_YAML_BYTES, validate

_FILE = "settings.json"
_OF_THE_MACHINE = {"workers", "niceness", "cluster", "proposal_folders"}


def save_terms(folder: Path, settings: Settings) -> None:
    """Leaves out what is about this machine. With no change it writes nothing, so a full disk is no obstacle."""
    path, content = folder / _FILE, settings.model_dump_json(exclude=_OF_THE_MACHINE, indent=2).encode()
    try:
        if not path.is_file() or path.read_bytes() != content:
            write_file(path, content)
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: {error.strerror}") from error


def saved_terms(folder: Path) -> Settings | None:
    """None if no governor has run on this library, or on the one that it was pulled from."""
    if (source := pulled(folder)) and source.settings:
        return validate(Settings, source.settings, f"the settings pulled into {folder}")
    path = folder / _FILE
    if not path.exists():
        return None
    try:
        return validate(Settings, json.loads(read_file(path, MAX_YAML_BYTES)), str(path), Code.LIBRARY_DAMAGED)
    except ValueError as error:
        raise MarshalError(Code.LIBRARY_DAMAGED, f"{path} is not JSON; a governor writes it anew: {error}") from None


def changed(settings: Settings, changes: dict[str, object], source: str) -> Settings:
    return validate(Settings, {**settings.model_dump(), **changes}, source, Code.BAD_PARAMETER)
