"""`skill-marshal library`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.api.connection import collect_garbage
from skill_marshal_core.cli.connection import RosOption, connect
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import EXIT_INTERNAL, emit
from skill_marshal_core.cli.transfers import showing_transfers
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.library import upkeep
from skill_marshal_core.library.inspection import inspect
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.replica import write_replica
from skill_marshal_core.library.transfer import Source


def pull(
    folder: Annotated[Path, typer.Argument(help="A new folder, or an earlier pull to bring up to date.")],
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy what 'check --library FOLDER' needs.

    That is the live release, its anchors and the governor's settings. A pull that is broken off resumes.
    """
    with connect(library, ros) as link, showing_transfers("fetching") as progress:
        snapshot = link.snapshot()
        fetched = write_replica(folder.expanduser(), snapshot, Source(link.piece, progress))
    generation = snapshot.releases[-1].generation
    data = {"generation": generation, "path": str(folder), "fetched": fetched, "software": snapshot.software}
    emit(as_json, data, [f"pulled generation {generation} into {folder}; files fetched: {fetched}"])


def verify(library: LibraryOption = None, as_json: JsonOption = False) -> None:
    """Read every record, and check every file's SHA-256. Exits 4 if anything is damaged."""
    with Library(library_folder(library)) as opened:
        found = inspect(opened)
        if not found.faults:
            opened.active()
    counts = ", ".join(f"{kind} {count}" for kind, count in found.counts.items())
    emit(as_json, {"ok": not found.faults, **found.model_dump()}, list(found.faults) or [f"no faults; {counts}"])
    raise typer.Exit(EXIT_INTERNAL if found.faults else 0)


def export(
    output: Annotated[Path, typer.Argument(metavar="FILE.tar.gz", help="It unpacks to a folder named library.")],
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pack the whole library into one file. A governor may be running.

    If a stored file is missing or damaged, the rest is packed and it exits 4.
    """
    if not output.name.endswith((".tar.gz", ".tgz")):
        raise MarshalError(Code.BAD_PARAMETER, f"the name of an export ends in .tar.gz or .tgz, got '{output}'")
    with Library(library_folder(library)) as opened:
        opened.active()
        saved = upkeep.export_what_is_whole(opened, output.expanduser())
    lines = [
        f"wrote {output}, with the ledger and {saved.files} files",
        *(f"left out: {each}" for each in saved.missing),
    ]
    lines += [f"the export that was there has what this one lacks, and is now {saved.earlier}"] if saved.earlier else []
    emit(as_json, {"path": str(output), **saved.model_dump()}, lines)
    raise typer.Exit(EXIT_INTERNAL if saved.missing else 0)


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove cached probes, abandoned uploads, and the files that nothing refers to."""
    swept = collect_garbage(library_folder(library), dry_run)
    what = f"{swept.files} files and {swept.probes} cached probes, {swept.freed / 1e6:.1f} MB"
    emit(as_json, swept.model_dump(), f"{'would remove' if dry_run else 'removed'} {what}; {swept.kept} files stay")
