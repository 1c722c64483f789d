"""The quarantine, which keeps what was rolled back from going live again under any label."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from skill_marshal_core.composition.routes import position_of
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.governance.changes import Pardon
from skill_marshal_core.governance.history import because, record
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import ActiveEcm, Decision, Proposal, Release
from skill_marshal_core.schema import digest_of

EDIT = "that edit of "
"""How the quarantine's description of a composition starts. An ECM's starts with its label, in quotes."""


def describe(skill: str, ecm: ActiveEcm) -> str:
    return f"'{ecm.label}' of {skill}"


def replaced(library: Library, change: Proposal | Release, target: Release) -> list[tuple[str, str, str]]:
    """The id, description and fingerprint of each version in `change` that `target` has another of."""
    ecms = [
        (ecm.id, describe(skill, ecm), ecm_fingerprint(library.ledger, ecm.id))
        for skill, ecm in change.ecms.items()
        if target.ecms.get(skill, ecm).id != ecm.id
    ]
    return ecms + [
        (each, f"{EDIT}{name}", stored_edit_fingerprint(library.objects, each))
        for name, each in change.compositions.items()
        if target.compositions.get(name, each) != each
    ]


def put_away(library: Library, proposal: Proposal) -> dict[str, str]:
    """Quarantines what a proposal brought, unless that is live in another place. Returns the description of each id."""
    ledger, head = library.ledger, library.ledger.head()
    live = fingerprints(library, head)
    suspects = {each: what for each, what, fingerprint in replaced(library, proposal, head) if fingerprint not in live}
    for object_id, what in suspects.items():
        ledger.set_fact("quarantine", object_id, what)
    return suspects


def ecm_fingerprint(ledger: Ledger, ecm_id: str) -> str:
    """What is equal for two ECMs that differ only in their labels. With no summary in the ledger, the id."""
    summary = ledger.summary(ecm_id)
    return summary.fingerprint if summary else ecm_id


def edit_fingerprint(composition: Composition) -> str:
    """What is equal for two edits of a composition that differ only in their task, scenarios, spacing or names."""
    ignored: dict[str, Any] = {"task": True, "scenarios": True, "phases": {"__all__": {"name"}}}
    content = composition.model_dump(mode="json", exclude=ignored)
    for phase in content["phases"]:
        for jump in filter(None, (phase.get("on_failure"), *phase.get("next", ()))):
            jump["goto"] = position_of(composition.phases, jump["goto"])
    return digest_of(repr(content).replace(" ", ""))


def stored_edit_fingerprint(objects: ObjectStore, object_id: str) -> str:
    """The `edit_fingerprint` of a stored composition, or its id if the file is lost."""
    return edit_fingerprint(objects.composition(object_id)) if objects.has(object_id) else object_id


def fingerprints(library: Library, change: Proposal | Release) -> set[str]:
    """The ids and the fingerprints of the ECMs and compositions in a change whose files are stored."""
    found = {ecm_fingerprint(library.ledger, ecm.id) for ecm in change.ecms.values()}
    found |= {stored_edit_fingerprint(library.objects, each) for each in change.compositions.values()}
    return found.union(change.object_ids())


def offered_fingerprints(summaries: Iterable[Summary], compositions: Iterable[Composition]) -> set[str]:
    """As `fingerprints`, for files that are not stored yet."""
    found = {key for each in summaries for key in (each.id, each.fingerprint)}
    return found | {key for each in compositions for key in (each.id, edit_fingerprint(each))}


def in_quarantine(library: Library, offered: Iterable[str], read_files: bool = True) -> str | None:
    """The sentence that refuses any of these ids and fingerprints, or None.

    An ECM that was quarantined before the library had summaries is read once, unless `read_files` is false.
    """
    offered = set(offered)
    for object_id, what in library.ledger.facts("quarantine").items():
        if what.startswith(EDIT):
            fingerprint = stored_edit_fingerprint(library.objects, object_id)
        else:
            summary = library.summary(object_id) if read_files else library.ledger.summary(object_id)
            fingerprint = summary.fingerprint if summary else object_id
        if offered & {object_id, fingerprint}:
            return (
                f"{what} was rolled back or failed its trial, and is in quarantine, under any label; offer a new "
                f"version, or lift that with 'skill-marshal pardon {object_id[:12]}'"
            )
    return None


def refuse_quarantined(library: Library, change: Proposal | Release) -> None:
    """Refuses a change, whose files are stored, if it brings back what is in quarantine."""
    summaries = [library.summary(ecm.id) for ecm in change.ecms.values()]
    refuse_fingerprints(library, fingerprints(library, change) | {each.fingerprint for each in summaries if each})


def refuse_fingerprints(library: Library, offered: Iterable[str], read_files: bool = True) -> None:
    if cause := in_quarantine(library, offered, read_files):
        raise MarshalError(Code.QUARANTINED, cause)


def lift(ledger: Ledger, command: Pardon) -> Decision:
    """Takes one ECM or composition out of quarantine."""
    quarantine = ledger.facts("quarantine")
    found = [object_id for object_id in quarantine if command.object_id and object_id.startswith(command.object_id)]
    if len(found) != 1:
        choices = [f"{object_id[:12]} ({what})" for object_id, what in quarantine.items()]
        raise MarshalError(Code.NOT_FOUND, unknown("id in quarantine", command.object_id, choices))
    ledger.set_fact("quarantine", found[0], None)
    reason = because(f"{quarantine[found[0]]} is out of quarantine", command.reason)
    return record(ledger, Decision(kind="pardon", reason=reason, actor=command.actor))
