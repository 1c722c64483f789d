"""A library's own settings: those of its last governor, kept so that they also hold while none runs."""

from __future__ import annotations

import json
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.selectors import SELECTORS
from skill_marshal_core.evaluation.settings import OF_THE_MACHINE, Settings
from skill_marshal_core.files import read_file, write_file
from skill_marshal_core.governance.history import record
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Decision
from skill_marshal_core.library.replica import pulled
from skill_marshal_core.schema import validate
from skill_marshal_core.strict_yaml import MAX_YAML_BYTES

_FILE = "settings.json"

UNGOVERNED = Settings(allowed_selectors=tuple(SELECTORS))
"""The settings of a library that has never had a governor: the defaults, and any selector may activate."""


def write_settings(folder: Path, settings: Settings) -> None:
    """Saves all but the machine's settings. With no change it writes nothing, so a full disk is no obstacle."""
    path, content = folder / _FILE, json.dumps(settings.portable(OF_THE_MACHINE), indent=2).encode()
    try:
        if not path.is_file() or path.read_bytes() != content:
            write_file(path, content)
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: {error.strerror}") from error


def read_settings(folder: Path) -> Settings | None:
    """The saved settings. None if no governor has run on this library, or on the one that it was pulled from."""
    if (source := pulled(folder)) and source.settings:
        return validate(Settings, source.settings, f"the settings pulled into {folder}")
    path = folder / _FILE
    if not path.exists():
        return None
    try:
        return validate(Settings, json.loads(read_file(path, MAX_YAML_BYTES)), str(path), Code.LIBRARY_DAMAGED)
    except ValueError as error:
        raise MarshalError(Code.LIBRARY_DAMAGED, f"{path} is not JSON; a governor writes it anew: {error}") from None


def library_settings(library: Library) -> Settings | None:
    """The saved settings, or the ledger's copy if their file is gone, which must not pass for a fresh start."""
    if saved := read_settings(library.folder):
        return saved
    noted = library.ledger.fact("library", "settings")
    return noted and validate(Settings, noted, "the settings in the ledger", Code.LIBRARY_DAMAGED)


def note_settings(ledger: Ledger, settings: Settings, actor: str, before: Settings | None = None) -> None:
    """Copies the settings into the ledger, and records how they differ from its last copy, or else from `before`."""
    now, noted = _shared(settings), ledger.fact("library", "settings")
    if now != noted:
        ledger.set_fact("library", "settings", now)
    old = noted or _shared(before or settings)
    if changes := {name: [old[name], value] for name, value in now.items() if old.get(name, value) != value}:
        listed = ", ".join(f"{name} from {was} to {value}" for name, (was, value) in changes.items())
        reason = f"the settings changed: {listed}"
        record(ledger, Decision(kind="settings", reason=reason, actor=actor, evidence={"changed": changes}))


def _shared(settings: Settings) -> dict[str, object]:
    return settings.model_dump(mode="json", exclude=OF_THE_MACHINE)
