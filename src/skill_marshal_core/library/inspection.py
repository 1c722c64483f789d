"""Reads all of a library, and says what is wrong with it. It changes nothing, and a governor may be running."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import get_args

from pydantic import ValidationError

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import (
    IN_QUEUE,
    Decision,
    EpisodeRecord,
    Proposal,
    ProposalState,
    Record,
    Release,
)
from skill_marshal_core.library.replica import pulled

_TABLES: dict[str, type[Record]] = {
    "releases": Release,
    "proposals": Proposal,
    "decisions": Decision,
    "episodes": EpisodeRecord,
}
_PAGE = 500


class Inspection(Record):
    """How many entries of each kind there are, and one sentence on each fault."""

    counts: dict[str, int]
    faults: list[str]


@contextmanager
def frozen(library: Library) -> Iterator[tuple[Ledger, Path]]:
    """A copy of the ledger as it is at one moment, and its path."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "ledger.sqlite")
        library.ledger.backup(path)
        with closing(Ledger(path, writable=False)) as ledger:
            yield ledger, path


def needed(ledger: Ledger, objects: ObjectStore | None = None) -> dict[str, str]:
    """The id of each file that a release or a proposal refers to, with its first user. Evidence names no others.

    The files that an ECM pins are known from its summary, and failing that from its file in `objects`.
    """
    users: dict[str, str] = {}
    for release in ledger.releases():
        for object_id in sorted(release.object_ids()):
            users.setdefault(object_id, f"generation {release.generation}")
    for proposal in ledger.proposals(*get_args(ProposalState)):
        for object_id in sorted(proposal.object_ids()):
            users.setdefault(object_id, f"proposal {proposal.id}")
    for object_id, user in list(users.items()):
        summary = ledger.summary(object_id)
        pinned = summary.contract.files if summary else objects.pinned(object_id) if objects else None
        for name, file in (pinned or {}).items():
            users.setdefault(file.sha256, f"as the file '{name}' of ECM {object_id[:12]}, {user}")
    return users


def inspect(library: Library) -> Inspection:
    """Checks the ledger, its records and the files. It stops at the first stage that finds faults in the ledger."""
    with frozen(library) as (ledger, _):
        if faults := [f"the ledger: {text}" for (text,) in ledger.query("PRAGMA integrity_check") if text != "ok"]:
            return Inspection(counts={}, faults=faults)
        counts = {table: ledger.query(f"SELECT count(*) FROM {table}")[0][0] for table in _TABLES}
        if faults := list(_unreadable(ledger)):
            return Inspection(counts=counts, faults=faults)
        users = needed(ledger, library.objects)
        faults = list(_bad_files(library.objects, users)) or list(_unbound(library.objects, ledger.live()))
        if pulled(library.folder) is None:
            faults += _inconsistent(ledger)
    return Inspection(counts={**counts, "files": len(users)}, faults=faults)


def _unreadable(ledger: Ledger) -> Iterator[str]:
    for table, model in _TABLES.items():
        number = 0
        while rows := ledger.query(f"SELECT rowid, body FROM {table} WHERE rowid > ? ORDER BY 1 LIMIT {_PAGE}", number):
            for number, body in rows:
                try:
                    model.model_validate_json(body)
                except ValidationError as error:
                    yield f"entry {number} of the {table} cannot be read: {error.errors()[0]['msg']}"


def _bad_files(objects: ObjectStore, users: dict[str, str]) -> Iterator[str]:
    for object_id, user in users.items():
        try:
            objects.check(object_id)
        except MarshalError as error:
            yield f"{error} ({user} needs it)"


def _unbound(objects: ObjectStore, release: Release) -> Iterator[str]:
    for name, object_id in release.compositions.items():
        try:
            objects.program(objects.composition(object_id), release)
        except (MarshalError, ValidationError) as error:
            yield f"the live composition {name} cannot be loaded: {error}"


def _inconsistent(ledger: Ledger) -> Iterator[str]:
    releases = {release.generation: release for release in ledger.releases()}
    made = dict(
        ledger.query(
            "SELECT json_extract(body, '$.generation'), id FROM decisions WHERE json_extract(body, '$.activated')"
        )
    )
    for generation in range(1, max([0, *releases, *made]) + 1):
        if generation not in releases:
            yield f"generation {generation} is missing"
        elif made.get(generation) != releases[generation].decision_id:
            yield f"generation {generation} has no decision that made it"
    for (proposal_id,) in ledger.query(
        f"SELECT id FROM proposals WHERE state NOT IN {IN_QUEUE} "
        "EXCEPT SELECT proposal_id FROM decisions WHERE kind IN ('verdict', 'dry_run')"
    ):
        yield f"proposal {proposal_id} has left the queue with no verdict"
    for (proposal_id,) in ledger.query("SELECT proposal_id FROM decisions EXCEPT SELECT id FROM proposals"):
        if proposal_id:
            yield f"proposal {proposal_id} has a decision, and is missing"
    head, anchors = ledger.head(), ledger.facts("anchors")
    for subject in (*head.ecms, *head.compositions):
        if not anchors.get(subject) or anchors[subject][-1] not in releases:
            yield f"{subject} has no anchor"
