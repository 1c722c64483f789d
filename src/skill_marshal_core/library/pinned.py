"""The further files that an ECM pins by digest, before they are in a store."""

from __future__ import annotations

import json
from pathlib import Path
from typing import BinaryIO, NamedTuple

from skill_marshal_core.ecm.contract import Contract, PinnedFile
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import LARGE_BYTES, file_digest, open_file


class LooseFile(NamedTuple):
    """A file at `path` that was found to have the SHA-256 `id`. It is never read into memory whole."""

    id: str
    path: Path


def pinned_in(stream: BinaryIO) -> dict[str, PinnedFile]:
    """The files that an open ECM pins, by name, from its header alone. A file of any other kind pins none."""
    size = int.from_bytes(stream.read(8), "little")
    try:
        contract = json.loads(
            json.loads(stream.read(size if size <= LARGE_BYTES else 0))["__metadata__"]["skill_marshal"]
        )
        files = contract["files"] if contract["format"] == 4 else {}
        return {name: PinnedFile.model_validate(each) for name, each in files.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def files_beside(contract: Contract, folder: Path, source: str) -> list[LooseFile]:
    """Checks that `folder` holds each file that a contract pins. `source` names its ECM in errors.

    Raises:
        MarshalError: One is missing, cannot be read, or is damaged.
    """
    files = []
    for name, pinned in (contract.files or {}).items():
        path, needs = folder / pinned.sha256, f"{source} needs its file '{name}'"
        try:
            with open_file(path) as stream:
                is_whole = path.stat().st_size == pinned.size and file_digest(stream) == pinned.sha256
        except MarshalError as error:
            raise MarshalError(error.code, f"{needs}, but {error}; keep the folder beside the skill") from None
        if not is_whole:
            raise MarshalError(Code.BAD_FILE, f"{needs}, but {path} is damaged or cut short; copy it again")
        files.append(LooseFile(pinned.sha256, path))
    return files
