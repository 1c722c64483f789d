"""A copy of just enough of a library to judge against its live release. It is read, and never governed."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, ValidationError

from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import write_file
from skill_marshal_core.library.ledger import Ledger, Topic
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Record, Release
from skill_marshal_core.library.transfer import Fetch

_MARK = "pulled.json"
FORMAT = 1
"""That of a snapshot, which an older version may be pulling."""


class Snapshot(Record):
    """What a pull copies: the live release last, after those that are its anchors.

    Attributes:
        settings: The governor's, if one has run.
        software: The versions on the governor's machine.
        summaries: Those of the ECMs in quarantine, whose files are not copied.
    """

    format: int = FORMAT
    time: float = Field(default_factory=time.time)
    releases: list[Release]
    facts: dict[Topic, dict[str, Any]]
    settings: dict[str, Any] | None = None
    software: dict[str, str] = Field(default_factory=dict)
    summaries: list[Summary] = Field(default_factory=list)

    def object_ids(self) -> set[str]:
        return {object_id for release in self.releases for object_id in release.object_ids()}


def take_snapshot(library: Library, **more: Any) -> Snapshot:
    """Reads the ledger until it holds still, since a governor may be writing."""
    ledger = library.ledger
    for _ in range(100):
        live, facts = library.active(), _facts(ledger)
        if ledger.head() == live and _facts(ledger) == facts:
            break
        time.sleep(0.05)
    else:
        raise MarshalError(
            Code.WRONG_STATE, "a release is stored and not yet live; a governor finishes that at its start"
        )
    generations = sorted({live.generation, *(stack[-1] for stack in facts["anchors"].values())})
    summaries = list(filter(None, map(ledger.summary, facts["quarantine"])))
    return Snapshot(releases=[ledger.release(each) for each in generations], facts=facts, summaries=summaries, **more)


def _facts(ledger: Ledger) -> dict[Topic, dict[str, Any]]:
    return {topic: ledger.facts(topic) for topic in get_args(Topic)}


def write_replica(folder: Path, snapshot: Snapshot, fetch: Fetch) -> int:
    """Makes a copy in `folder`, or brings an earlier one up to date, and returns how many files it fetched.

    The ledger is replaced last and whole, so a pull that fails leaves the earlier copy usable. The next resumes it.
    """
    if snapshot.format > FORMAT:
        raise MarshalError(
            Code.BAD_FILE, f"the source has library format {snapshot.format}; this version reads {FORMAT}"
        )
    try:
        if folder.exists() and not (folder / _MARK).exists() and any(folder.iterdir()):
            raise MarshalError(Code.ALREADY_EXISTS, f"{folder} is not empty, and no earlier pull; name a new folder")
        if not (folder / _MARK).exists():
            write_file(folder / _MARK, snapshot.model_dump_json().encode())
        fetched = ObjectStore(folder / "objects").fetch_missing(snapshot.object_ids(), fetch)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _write_ledger(Path(scratch), snapshot)
            write_file(folder / _MARK, snapshot.model_dump_json().encode())
            shutil.move(Path(scratch, "ledger.sqlite"), folder / "ledger.sqlite")
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {folder}: {error.strerror}") from error
    return fetched


def _write_ledger(folder: Path, snapshot: Snapshot) -> None:
    with Library(folder, writable=True) as library, library.ledger.transaction():
        for release in snapshot.releases:
            library.ledger.add_release(release)
            library.ledger.mark_live(release.generation)
        for summary in snapshot.summaries:
            library.ledger.add_summary(summary)
        for topic, facts in snapshot.facts.items():
            for key, value in facts.items():
                library.ledger.set_fact(topic, key, value)


def pulled(folder: Path) -> Snapshot | None:
    """What `folder` was pulled from; None for a library of its own."""
    try:
        return Snapshot.model_validate_json((folder / _MARK).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValidationError) as error:
        raise MarshalError(Code.LIBRARY_DAMAGED, f"cannot read {folder / _MARK}; pull it again") from error


def refuse_replica(folder: Path) -> None:
    if (folder / _MARK).exists():
        raise MarshalError(
            Code.WRONG_STATE, f"{folder} is a pulled copy, which no robot follows; reach its governor with --ros"
        )
