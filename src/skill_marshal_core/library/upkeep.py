"""Packs a library into one file, and removes from it what nothing refers to."""

from __future__ import annotations

import os
import tarfile
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.library.incoming import IDLE_SECONDS
from skill_marshal_core.library.inspection import frozen, needed
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Record
from skill_marshal_core.library.storage import StorageError


class Sweep(Record):
    """What `sweep` removed and kept, as numbers of files, and the bytes that it freed."""

    files: int
    probes: int
    freed: int
    kept: int


class Export(Record):
    """How many stored files an export holds, a sentence on each that it lacks, and where an earlier one was moved."""

    files: int
    missing: list[str]
    earlier: str = ""


def export(library: Library, output: Path) -> int:
    """Does `export_what_is_whole`, and returns how many stored files that saved. It raises if any was left out."""
    saved = export_what_is_whole(library, output)
    if saved.missing:
        raise MarshalError(Code.LIBRARY_DAMAGED, f"{output} holds all but: {'; '.join(saved.missing)}")
    return saved.files


def export_what_is_whole(library: Library, output: Path) -> Export:
    """Writes a tar.gz that unpacks to a folder `library`. It is of one moment, even while a governor runs.

    A file that is missing or damaged is left out. An earlier export at `output` that holds such a file is kept beside
    the new one. On any other failure `output` stays as it was.
    """
    missing, earlier = {}, ""
    try:
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch, frozen(library) as (ledger, ledger_path):
            users, partial = needed(ledger, library.objects), Path(scratch, output.name)
            with tarfile.open(partial, "w:gz", compresslevel=1) as archive:
                for path in (ledger_path, *library.folder.glob("*.json")):
                    with path.open("rb") as stream:
                        _add(archive, path.name, stream)
                for object_id, user in users.items():
                    try:
                        library.objects.check(object_id)
                    except MarshalError as error:
                        missing[f"library/objects/{object_id}"] = f"{error} ({user} needs it)"
                        continue
                    with (library.objects.folder / object_id).open("rb") as stream:
                        _add(archive, f"objects/{object_id}", stream)
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            if missing and output.is_file() and _may_hold(output, missing):
                stem, _, ending = output.name.rpartition(".t")
                earlier = str(output.rename(output.with_name(f"{stem}.{output.stat().st_mtime_ns}.t{ending}")))
            partial.replace(output)
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {output}: {error.strerror}") from error
    return Export(files=len(users) - len(missing), missing=list(missing.values()), earlier=earlier)


def _may_hold(archive: Path, members: Iterable[str]) -> bool:
    try:
        with tarfile.open(archive) as opened:
            return not set(opened.getnames()).isdisjoint(members)
    except (tarfile.TarError, EOFError):
        return True


def _add(archive: tarfile.TarFile, name: str, stream: BinaryIO) -> None:
    member = tarfile.TarInfo(f"library/{name}")
    member.size, member.mtime = os.fstat(stream.fileno()).st_size, int(time.time())
    archive.addfile(member, stream)


def sweep(library: Library, dry_run: bool) -> Sweep:
    """Removes unneeded files, idle uploads and cached probes. The caller must let no file be stored meanwhile."""
    library.active()
    with frozen(library) as (ledger, _):
        if ledger.query("PRAGMA quick_check") != [("ok",)]:
            raise MarshalError(
                Code.LIBRARY_DAMAGED, "the ledger is damaged, so nothing is removed; see 'library verify'"
            )
        kept = needed(ledger, library.objects)
    files = [path for path in library.objects.folder.glob("*") if path.name not in kept and path.is_file()]
    files += library.objects.incoming.idle(IDLE_SECONDS)
    # A probe that has begun resumes from the cache.
    probes = [] if library.ledger.proposals("probing") else list(library.probe_cache.glob("*.json"))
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
