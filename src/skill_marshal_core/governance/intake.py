"""Checks an offered change against the release, before anything is stored or probed."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from skill_marshal_core.composition.spec import Composition, build_composition
from skill_marshal_core.ecm.contract import Contract
from skill_marshal_core.ecm.format import MAX_ECM_BYTES, Ecm, files_folder, parse_ecm, read_contract
from skill_marshal_core.ecm.reader import read_summary
from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.matchups import Lineup, Matchup, plan_matchups
from skill_marshal_core.evaluation.selectors import SELECTORS
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import read_file, too_large
from skill_marshal_core.governance.fit import SummaryOf, check_fit, home_task, refuse_damaged
from skill_marshal_core.governance.quarantine import offered_fingerprints, refuse_fingerprints
from skill_marshal_core.governance.quarantine import refuse_quarantined as refuse_quarantined  # A released path.
from skill_marshal_core.library.anchors import current_anchors
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.pinned import LooseFile, files_beside
from skill_marshal_core.library.records import ActiveEcm, Proposal, Release
from skill_marshal_core.schema import digest
from skill_marshal_core.tasks.spec import Task
from skill_marshal_core.text import storable

MAX_TEXT = 10_000
"""Characters in a name, a label, an actor or a reason."""


@dataclass(frozen=True)
class Candidate:
    """A new version of one skill: a file's path, its bytes, or its id.

    Attributes:
        upload: The id of a file that was sent ahead in pieces.
        folder: Where the files that it pins lie. By default that is beside its path, or else they were sent ahead.
    """

    skill: str
    path: str = ""
    content: bytes = b""
    label: str = ""
    upload: str = ""
    folder: str = ""

    @property
    def pinned_folder(self) -> Path | None:
        return Path(self.folder) if self.folder else files_folder(self.path) if self.path else None

    @property
    def source(self) -> str:
        return self.path or (f"the uploaded file '{self.label:.200}'" if self.label else "the uploaded file")

    def read(self) -> tuple[Ecm, str]:
        """The ECM, opened in this process, and its label."""
        ecm = parse_ecm(self.file(), self.source, self.pinned_folder)
        return ecm, self.label_for(ecm.contract, ecm.content)

    def uploaded(self) -> Candidate:
        """The same candidate as bytes with a label, for a governor that cannot read its path. No graph is run."""
        content = self.file()
        label = self.label_for(read_contract(content, self.source), content)
        return dataclasses.replace(self, path="", content=content, label=label, folder=str(self.pinned_folder or ""))

    def file(self) -> bytes:
        """The file's bytes. A caller reads them once, so that what is checked is what is stored."""
        if bool(self.path) == bool(self.content):
            raise MarshalError(Code.BAD_PARAMETER, f"give '{self.skill}' either a path or the file's bytes")
        return self.content or read_file(self.path, MAX_ECM_BYTES)

    def received(self, objects: ObjectStore) -> bytes:
        """As `file`, for a candidate that may have been sent ahead to `objects`."""
        if not self.upload or self.path or self.content:
            return self.file()
        with objects.arrived(self.upload).path.open("rb") as stream:
            if os.fstat(stream.fileno()).st_size > MAX_ECM_BYTES:
                raise too_large(self.source, MAX_ECM_BYTES)
            return stream.read()

    def label_for(self, contract: Contract, content: bytes) -> str:
        return brief("label", self.label or contract.label or Path(self.path).stem or digest(content)[:12])


@dataclass(frozen=True)
class Offer:
    """Candidates, an edited composition, or both, to be judged as one change."""

    candidates: Sequence[Candidate] = ()
    composition: Composition | None = None
    selector: str = ""
    dry_run: bool = False
    actor: str = ""
    reason: str = ""


class Examined(NamedTuple):
    """An offer that has passed its checks.

    Attributes:
        proposal: It has no subjects if all that it does is mend.
        fingerprints: The ids and fingerprints of all that it brings.
        mends: The skills and compositions whose lost live file it brings a good copy of.
    """

    proposal: Proposal
    files: list[bytes | LooseFile]
    summaries: list[Summary]
    fingerprints: set[str]
    matchups: list[Matchup[Lineup]]
    mends: list[str]


def read_edit(library: Library, data: dict[str, Any], source: str, folder: Path = Path()) -> Composition:
    """An edited composition, from its parsed YAML. A task given as a path is looked for under `folder`.

    An edit must keep its task, so sizes that it leaves out are the deployed task's. The governor builds no simulator.
    """

    def deployed_sizes(_: Task) -> tuple[int, dict[str, int]]:
        task = _deployed(library.objects, library.active(), str(data.get("name", ""))).task
        return task.action_size, task.features

    return build_composition(data, source, folder, deployed_sizes, held=True)


def examine(library: Library, settings: Settings, offer: Offer) -> Examined:
    """Checks `offer` against the live release. It takes no lock, and opens ECMs only in a child process."""
    selector = settings.pick_selector(brief("selector", offer.selector))
    release = library.active()
    if not offer.candidates and offer.composition is None:
        raise MarshalError(
            Code.BAD_PARAMETER,
            f"a proposal needs a composition, or a file and one of the skills {', '.join(release.ecms)}",
        )
    dry_run = offer.dry_run or not settings.may_activate(selector)
    actor, reason = brief("actor", offer.actor), brief("reason", offer.reason)
    ecms, summaries, files = dict[str, ActiveEcm](), dict[str, Summary](), list[bytes | LooseFile]()
    for candidate in offer.candidates:
        if candidate.skill in ecms:
            raise MarshalError(Code.BAD_PARAMETER, f"the proposal names '{candidate.skill}' twice")
        ecms[candidate.skill], summary, content = _check_candidate(library, release, candidate)
        summaries[summary.id] = summary
        files += [*pinned_files(library.objects, summary.contract, candidate.pinned_folder, candidate.source), content]
    edits = [] if offer.composition is None else [offer.composition]
    files += [edit.to_bytes() for edit in edits]
    compositions = {edit.name: edit.id for edit in edits}
    proposal = Proposal(
        ecms=ecms, compositions=compositions, selector=selector, dry_run=dry_run, actor=actor, reason=reason
    )
    fingerprints = offered_fingerprints(summaries.values(), edits)
    live = {name: each for name, each in proposal.files().items() if each == release.files().get(name)}
    lost = library.objects.damaged(live.values())
    mends = [name for name, each in live.items() if each in lost]

    def summary_of(ecm_id: str) -> Summary | None:
        return summaries.get(ecm_id) or library.summary(ecm_id)

    if not dry_run:
        refuse_fingerprints(library, fingerprints)
        if not (proposal := without_live(library, release, proposal, summary_of)).subjects and not mends:
            raise already_live()
    planned = check_change(library, library.objects.with_unsaved(files), release, proposal, summary_of)
    return Examined(proposal, files, list(summaries.values()), fingerprints, planned, mends)


def pinned_files(objects: ObjectStore, contract: Contract, folder: Path | None, source: str) -> list[LooseFile]:
    """Checks the files that an offered ECM pins: in `folder`, or with none among those sent ahead to `objects`."""
    if folder is not None:
        return files_beside(contract, folder, source)
    files = []
    for name, pinned in (contract.files or {}).items():
        try:
            files.append(objects.arrived(pinned.sha256))
        except MarshalError as error:
            remedy = "'skill-marshal propose' sends it"
            raise MarshalError(error.code, f"{source} needs its file '{name}', but {error}; {remedy}") from None
        if files[-1].path.stat().st_size != pinned.size:
            raise MarshalError(Code.BAD_FILE, f"{source} gives a wrong size for its file '{name}'")
    return files


def admit(library: Library, settings: Settings, offer: Offer) -> tuple[Proposal, list[bytes | LooseFile]]:
    """The proposal that `offer` makes, and the files that it brings."""
    return examine(library, settings, offer)[:2]


def without_live(library: Library, release: Release, proposal: Proposal, summary_of: SummaryOf) -> Proposal:
    """`proposal` without what is live already, under any label, so that this resets no attempts."""

    def is_live(ecm: ActiveEcm, live: ActiveEcm | None) -> bool:
        if live is None or ecm.id == live.id:
            return live is not None
        new, old = summary_of(ecm.id), summary_of(live.id)
        return bool(new and old and new.fingerprint == old.fingerprint and not library.objects.damaged([live.id]))

    ecms = {skill: ecm for skill, ecm in proposal.ecms.items() if not is_live(ecm, release.ecms.get(skill))}
    edits = {name: each for name, each in proposal.compositions.items() if each != release.compositions.get(name)}
    return proposal.model_copy(update={"ecms": ecms, "compositions": edits})


def already_live() -> MarshalError:
    return MarshalError(
        Code.ALREADY_EXISTS, "that version is already live, under this label or another; nothing changes"
    )


def check_change(
    library: Library, objects: ObjectStore, release: Release, proposal: Proposal, summary_of: SummaryOf
) -> list[Matchup[Lineup]]:
    """Checks that a change fits `release`, and that the files which it would run are whole. Returns its matchups."""
    if gone := proposal.ecms.keys() - release.ecms:
        raise MarshalError(Code.UNKNOWN_SKILL, f"'{min(gone)}' is no longer in the release")
    for skill, ecm in proposal.ecms.items():
        if ecm.task != (home := release.ecms[skill].task):
            raise MarshalError(Code.CONTRACT_MISMATCH, f"'{skill}' now needs an ECM for task '{home}'")
    refuse_damaged(objects, {**release.compositions, **proposal.compositions})
    for name, edit in proposal.compositions.items():
        _check_edit(_deployed(objects, release, name), objects.composition(edit), proposal.selector)
    planned = plan_matchups(library.ledger, objects, release, proposal, current_anchors(library.ledger))
    refuse_damaged(objects, {skill: ecm_id for each in planned for skill, ecm_id in each.candidate.ecms.items()})
    held = {(name, skill) for name, each in release.compositions.items() for skill in objects.composition(each).skills}
    for each in planned:
        newly_used = {skill for skill in each.candidate.ecms if (each.candidate.composition.name, skill) not in held}
        homes = {skill: home_task(objects, release, skill) for skill in newly_used}
        check_fit(summary_of, [each.candidate], home_of=homes.get)
    return planned


def refuse_full_queue(library: Library, settings: Settings) -> None:
    if library.ledger.queue_length() >= settings.max_queue:
        raise MarshalError(
            Code.UNAVAILABLE,
            f"the queue is at its limit of {settings.max_queue:,} proposals; try again after a verdict, or raise "
            "the governor's parameter max_queue",
        )


def brief(what: str, text: str) -> str:
    """`text` as it can be stored, unless it is past the limit."""
    if len(text) > MAX_TEXT:
        raise MarshalError(Code.BAD_PARAMETER, f"the {what} is longer than the limit of {MAX_TEXT:,} characters")
    return storable(text)


def _check_candidate(library: Library, release: Release, candidate: Candidate) -> tuple[ActiveEcm, Summary, bytes]:
    if brief("skill", candidate.skill) not in release.ecms:
        raise MarshalError(Code.UNKNOWN_SKILL, unknown("skill", candidate.skill, release.ecms))
    content = candidate.received(library.objects)
    summary, home = read_summary(content, candidate.source), release.ecms[candidate.skill].task
    if (trained_for := summary.contract.task) != home:
        raise MarshalError(
            Code.CONTRACT_MISMATCH,
            f"{candidate.source} was trained for task '{trained_for}', but '{candidate.skill}' needs '{home}'",
        )
    home_task(library.objects, release, candidate.skill).check_fits(summary, candidate.source)
    return ActiveEcm(id=summary.id, label=candidate.label_for(summary.contract, content), task=home), summary, content


def _deployed(objects: ObjectStore, release: Release, name: str) -> Composition:
    if name not in release.compositions:
        cause = unknown("composition", name, release.compositions)
        raise MarshalError(Code.UNKNOWN_COMPOSITION, f"{cause}; a new one is deployed with 'skill-marshal adopt'")
    refuse_damaged(objects, {name: release.compositions[name]})
    return objects.composition(release.compositions[name])


def _check_edit(deployed: Composition, edited: Composition, selector: str) -> None:
    if edited.task != deployed.task:
        raise MarshalError(
            Code.CONTRACT_MISMATCH,
            f"an edit of '{edited.name}' must keep its task, which it is judged by; 'skill-marshal revise' changes it",
        )
    if not SELECTORS[selector].judges_edits:
        able = ", ".join(name for name, kind in SELECTORS.items() if kind.judges_edits and kind.terms)
        raise MarshalError(Code.BAD_PARAMETER, f"{selector} cannot judge a composition; valid choices: {able}")
