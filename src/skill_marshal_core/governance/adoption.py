"""Adds first versions of skills and compositions to the release, with no probe."""

from __future__ import annotations

import functools
import importlib.util
from pathlib import Path

from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.ecm.format import MAX_ECM_BYTES
from skill_marshal_core.ecm.reader import read_summary
from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.matchups import Lineup
from skill_marshal_core.files import read_file, shipped_skill
from skill_marshal_core.governance.activation import refuse_paused
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.governance.fit import SummaryOf, check_fit, home_task, refuse_damaged
from skill_marshal_core.governance.history import because, record
from skill_marshal_core.governance.intake import pinned_files
from skill_marshal_core.governance.quarantine import offered_fingerprints, refuse_fingerprints
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.pinned import LooseFile
from skill_marshal_core.library.postponing import slowly
from skill_marshal_core.library.records import ActiveEcm, Decision, Release
from skill_marshal_core.schema import check_name, shipped_names
from skill_marshal_core.tasks.spec import Task, load_task

DEPLOYED = ("peg_in_hole", "pick", "place", "stack", "nut_assembly", "pick_place_multi")
"""The compositions of the shipped release."""


def shipped_release(actor: str, reason: str = "") -> Adopt:
    """The command that adopts the shipped skills and compositions."""
    compositions = tuple(map(load_composition, DEPLOYED))
    skills = dict.fromkeys(skill for composition in compositions for skill in composition.skills)
    files = {skill: read_file(shipped_skill(skill), MAX_ECM_BYTES) for skill in skills}
    versions = tuple(FirstVersion(skill=skill, content=content, label="first") for skill, content in files.items())
    return Adopt(skills=versions, compositions=compositions, actor=actor, reason=reason or "the shipped first release")


def adopt(library: Library, command: Adopt) -> Decision:
    """Checks an adoption, stores its files, and records the release that follows."""
    ledger = library.ledger
    refuse_paused(ledger)
    release, files, summaries = _plan(library.objects, ledger.head(), command, library.summary)
    refuse_fingerprints(library, offered_fingerprints(summaries, command.compositions))
    slowly("store", lambda: library.store(files, summaries))
    ecms = {version.skill: release.ecms[version.skill] for version in command.skills}
    what = f"adopted {', '.join([*ecms, *(composition.name for composition in command.compositions)])}"
    reason = because(what, command.reason)
    decision = Decision(kind="adoption", reason=reason, skill=next(iter(ecms), ""), ecms=ecms, actor=command.actor)
    return record(ledger, decision, release)


def read_versions(command: Adopt) -> list[Summary]:
    """Verifies the files of an adoption. A second call finds the answers kept."""
    return [read_summary(each.content, f"'{each.label}'") for each in command.skills]


def check_pinned(objects: ObjectStore, command: Adopt) -> list[LooseFile]:
    """Verifies the files that the ECMs of an adoption pin. A second call reads no large one again."""
    return [
        file
        for each, summary in zip(command.skills, read_versions(command), strict=True)
        for file in pinned_files(
            objects, summary.contract, Path(each.folder) if each.folder else None, f"'{each.label}'"
        )
    ]


def adopted_release(objects: ObjectStore, release: Release, command: Adopt) -> Release:
    """The release that follows an adoption, with no ledger. Its files are stored once all of it has been checked."""
    adopted, files, _ = _plan(
        objects, release, command, lambda each: read_summary(objects.get(each), f"ECM {each[:12]}")
    )
    for content in files:
        objects.keep(content)
    return adopted


def _plan(
    objects: ObjectStore, release: Release, command: Adopt, summary_of: SummaryOf
) -> tuple[Release, list[bytes | LooseFile], list[Summary]]:
    for version in command.skills:
        if check_name(version.skill) in release.ecms:
            raise _exists("skill", version.skill)
    summaries = slowly("read", lambda: read_versions(command))
    pinned = slowly("pinned", lambda: check_pinned(objects, command))
    ecms, tasks, documents = {}, dict(release.tasks), list[bytes]()
    for version, summary in zip(command.skills, summaries, strict=True):
        home = summary.contract.task
        task = _home_task(objects.with_unsaved(documents), tasks, home, version.task)
        task.check_fits(summary, f"'{version.label}'")
        tasks.setdefault(home, task.id)
        ecms[version.skill] = ActiveEcm(id=summary.id, label=version.label, task=home)
        documents.append(task.to_bytes())
    compositions = {composition.name: composition.id for composition in command.compositions}
    adopted = release.followed_by(ecms, compositions, tasks=tasks, origin="adoption")
    brought = {summary.id: summary for summary in summaries}
    for composition in command.compositions:
        if composition.name in release.compositions:
            raise _exists("composition", composition.name)
        lineup = Lineup.of(composition, adopted)
        refuse_damaged(objects, {skill: each for skill, each in lineup.ecms.items() if each not in brought})
        homes = functools.partial(home_task, objects.with_unsaved(documents), adopted)
        check_fit(lambda each: brought.get(each) or summary_of(each), [lineup], home_of=homes)
        documents.append(composition.to_bytes())
    # Skills and compositions share the names that anchors go by.
    if shared := adopted.ecms.keys() & adopted.compositions.keys():
        raise MarshalError(Code.ALREADY_EXISTS, f"'{min(shared)}' cannot name both a skill and a composition")
    return adopted, [*pinned, *(version.content for version in command.skills), *documents], summaries


def check_buildable(command: Adopt) -> None:
    """Has its simulator build a user's own task, where it is installed, so that a faulty one is never adopted."""
    from skill_marshal_core.sim.simulators import check_task

    for task in (*(each.task for each in command.skills), *(each.task for each in command.compositions)):
        if task is not None and (task.runtime or importlib.util.find_spec(task.simulator)):
            check_task(task)


def _home_task(objects: ObjectStore, known: dict[str, str], name: str, given: Task | None) -> Task:
    """The task that an ECM names: the one given with it, else the release's, else a shipped one."""
    if given is not None:
        if given.name != name:
            raise MarshalError(Code.CONTRACT_MISMATCH, f"the skill was trained for task '{name}', not '{given.name}'")
        if known.get(name, given.id) != given.id:
            raise MarshalError(
                Code.ALREADY_EXISTS,
                f"another task named '{name}' is deployed; leave out --task to use that one, rename this one, or "
                "replace it with 'skill-marshal revise'",
            )
        return given
    if name in known:
        return objects.task(known[name])
    if name not in (shipped_tasks := shipped_names("tasks")):
        cause = unknown("task", name, sorted({*known, *shipped_tasks}))
        raise MarshalError(Code.BAD_CONFIG, f"{cause}; for a task of your own, give its YAML file with --task")
    return load_task(name)


def _exists(kind: str, name: str) -> MarshalError:
    return MarshalError(
        Code.ALREADY_EXISTS, f"the {kind} '{name}' already has a version; to replace it, propose an update"
    )
