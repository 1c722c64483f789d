"""Checks an offered change against the release, before anything is stored or probed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skill_marshal_core.composition.spec import Composition, build_composition
from skill_marshal_core.ecm.format import MAX_ECM_BYTES, Ecm, parse_ecm
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.matchups import matchups
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import read_file
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import ActiveEcm, Proposal, Release
from skill_marshal_core.tasks.spec import Task

MAX_TEXT = 10_000
"""Characters in a name, a label, an actor or a reason."""


@dataclass(frozen=True)
class Candidate:
    """A new version of one skill: a file's path, or its bytes."""

    skill: str
    path: str = ""
    content: bytes = b""
    label: str = ""

    @property
    def source(self) -> str:
        return self.path or (f"the uploaded file '{self.label:.200}'" if self.label else "the uploaded file")

    def read(self) -> tuple[Ecm, str]:
        """The ECM and its label. The file is read once, so what is checked is what is stored."""
        if bool(self.path) == bool(self.content):
            raise MarshalError(Code.BAD_PARAMETER, f"give '{self.skill}' either a path or the file's bytes")
        ecm = parse_ecm(self.content or read_file(self.path, MAX_ECM_BYTES), self.source)
        return ecm, brief("label", self.label or ecm.contract.label or Path(self.path).stem or ecm.id[:12])


@dataclass(frozen=True)
class Offer:
    """Candidates, an edited composition, or both, to be judged as one change."""

    candidates: Sequence[Candidate] = ()
    composition: Composition | None = None
    selector: str = ""
    dry_run: bool = False
    actor: str = ""
    reason: str = ""


def read_edit(library: Library, data: dict[str, Any], source: str, folder: Path = Path()) -> Composition:
    """An edited composition, from its parsed YAML. A task given as a path is looked for under `folder`.

    An edit must keep its task, so sizes that it leaves out are the deployed task's. To find them in robosuite would
    stall the governor, rollbacks included, with no limit on the time.
    """

    def deployed_sizes(_: Task) -> tuple[int, dict[str, int]]:
        task = _deployed(library, library.active(), str(data.get("name", ""))).task
        return task.action_size, task.features

    return build_composition(data, source, folder, deployed_sizes)


def admit(library: Library, settings: Settings, offer: Offer) -> tuple[Proposal, list[bytes]]:
    """The proposal that `offer` makes, and the files that it brings."""
    selector = settings.pick_selector(brief("selector", offer.selector))
    release = library.active()
    if not offer.candidates and offer.composition is None:
        raise MarshalError(
            Code.BAD_PARAMETER,
            f"a proposal needs a composition, or a file and one of the skills {', '.join(release.ecms)}",
        )
    ecms: dict[str, ActiveEcm] = {}
    files = []
    for candidate in offer.candidates:
        if candidate.skill in ecms:
            raise MarshalError(Code.BAD_PARAMETER, f"the proposal names '{candidate.skill}' twice")
        ecms[candidate.skill], content = _check_candidate(library, release, candidate)
        files.append(content)
    compositions = {}
    if offer.composition is not None:
        _check_edit(library, release, offer.composition, selector)
        compositions[offer.composition.name] = offer.composition.id
        files.append(offer.composition.to_bytes())
    proposal = Proposal(
        ecms=ecms,
        compositions=compositions,
        selector=selector,
        dry_run=offer.dry_run or not settings.may_activate(selector),
        actor=brief("actor", offer.actor),
        reason=brief("reason", offer.reason),
    )
    if not proposal.dry_run:
        refuse_quarantined(library, proposal)
    # Binding every composition that it touches shows that the whole change fits together.
    matchups(library.ledger, library.objects.with_unsaved(files), release, proposal)
    return proposal, files


def refuse_quarantined(library: Library, change: Proposal | Release) -> None:
    quarantine = library.ledger.facts("quarantine")
    for object_id in change.object_ids():
        if object_id in quarantine:
            raise MarshalError(
                Code.QUARANTINED,
                f"{quarantine[object_id]} was rolled back and is in quarantine; offer a new version, or lift that "
                f"with 'skill-marshal pardon {object_id[:12]}'",
            )


def refuse_full_queue(library: Library, settings: Settings) -> None:
    if library.ledger.queue_length() >= settings.max_queue:
        raise MarshalError(
            Code.UNAVAILABLE,
            f"the queue is at its limit of {settings.max_queue:,} proposals; try again after a verdict, or raise "
            "the governor's parameter max_queue",
        )


def brief(what: str, text: str) -> str:
    """`text`, unless it is past the limit."""
    if len(text) > MAX_TEXT:
        raise MarshalError(Code.BAD_PARAMETER, f"the {what} is longer than the limit of {MAX_TEXT:,} characters")
    return text


def _check_candidate(library: Library, release: Release, candidate: Candidate) -> tuple[ActiveEcm, bytes]:
    if brief("skill", candidate.skill) not in release.ecms:
        raise MarshalError(Code.UNKNOWN_SKILL, unknown("skill", candidate.skill, release.ecms))
    ecm, label = candidate.read()
    home = release.ecms[candidate.skill].task
    if ecm.contract.task != home:
        raise MarshalError(
            Code.CONTRACT_MISMATCH,
            f"{candidate.source} was trained for task '{ecm.contract.task}', but '{candidate.skill}' needs '{home}'",
        )
    library.objects.task(release.tasks[home]).check_fits(ecm, candidate.source)
    return ActiveEcm(id=ecm.id, label=label, task=home), ecm.content


def _deployed(library: Library, release: Release, name: str) -> Composition:
    if name not in release.compositions:
        cause = unknown("composition", name, release.compositions)
        raise MarshalError(Code.UNKNOWN_COMPOSITION, f"{cause}; a new one is deployed with 'skill-marshal adopt'")
    return library.objects.composition(release.compositions[name])


def _check_edit(library: Library, release: Release, edited: Composition, selector: str) -> None:
    if edited.task != _deployed(library, release, edited.name).task:
        raise MarshalError(
            Code.CONTRACT_MISMATCH,
            f"an edit of '{edited.name}' must keep its task, which is the yardstick; adopt it under a new name",
        )
    if selector == "atomic_only":
        raise MarshalError(
            Code.BAD_PARAMETER, "atomic_only cannot judge a composition; valid choices: certified, full_reval, hybrid"
        )
