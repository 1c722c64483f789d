"""Packs a library into one file, and removes from it what nothing refers to."""

from __future__ import annotations

import io
import os
import tarfile
import tempfile
import time
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.library.inspection import frozen, needed
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Record
from skill_marshal_core.library.storage import StorageError


class Sweep(Record):
    """Numbers of files, and the bytes that those removed took."""

    files: int
    probes: int
    freed: int
    kept: int


def export(library: Library, output: Path) -> int:
    """Writes a tar.gz that unpacks to a folder `library`, and returns how many stored files it holds.

    It is whole and of one moment even while a governor runs. Each file is checked on the way, and on any failure
    `output` stays as it was.
    """
    try:
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch, frozen(library) as (ledger, ledger_path):
            object_ids, partial = needed(ledger), Path(scratch, output.name)
            with tarfile.open(partial, "w:gz") as archive:
                for path in (ledger_path, *library.folder.glob("*.json")):
                    _add(archive, path.name, path.read_bytes())
                for object_id in object_ids:
                    _add(archive, f"objects/{object_id}", library.objects.get(object_id))
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(output)
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {output}: {error.strerror}") from error
    return len(object_ids)


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(f"library/{name}")
    member.size, member.mtime = len(content), int(time.time())
    archive.addfile(member, io.BytesIO(content))


def sweep(library: Library, dry_run: bool) -> Sweep:
    """Removes unneeded files and cached probes. The caller must keep the library from changing meanwhile."""
    ledger = library.ledger
    if ledger.query("PRAGMA quick_check") != [("ok",)]:
        raise MarshalError(Code.LIBRARY_DAMAGED, "the ledger is damaged, so nothing is removed; see 'library verify'")
    kept = needed(ledger)
    files = [path for path in library.objects.folder.glob("*") if path.name not in kept and path.is_file()]
    # A probe that has begun resumes from the cache, on the engine noted there.
    probes = [] if ledger.proposals("probing") else list(library.probe_cache.glob("*.json"))
    freed = 0
    for path in (*files, *probes):
        try:
            freed += path.stat().st_size
            if not dry_run:
                path.unlink()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise StorageError(f"cannot remove {path}: {error.strerror}") from error
    return Sweep(files=len(files), probes=len(probes), freed=freed, kept=len(kept))
