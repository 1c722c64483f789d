"""First versions: the one way into a release that needs no probe."""

from __future__ import annotations

import importlib.util

from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.ecm.format import load_ecm, parse_ecm
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import ActiveEcm, Release
from skill_marshal_core.schema import check_name, shipped_names
from skill_marshal_core.tasks.spec import Task, load_task

DEPLOYED = ("peg_in_hole", "pick", "place", "stack", "nut_assembly", "pick_place_multi")
"""The compositions of the shipped release."""


def shipped_release(actor: str, reason: str = "") -> Adopt:
    compositions = tuple(map(load_composition, DEPLOYED))
    skills = dict.fromkeys(skill for composition in compositions for skill in composition.skills)
    ecms = {skill: load_ecm(shipped_skill(skill)) for skill in skills}
    versions = tuple(FirstVersion(skill=skill, content=ecm.content, label="first") for skill, ecm in ecms.items())
    return Adopt(skills=versions, compositions=compositions, actor=actor, reason=reason or "the shipped first release")


def adopted_release(objects: ObjectStore, release: Release, command: Adopt) -> Release:
    """The release that follows an adoption. Its files are stored once all of it has been checked."""
    ecms, tasks, files = {}, dict(release.tasks), list[bytes]()
    for version in command.skills:
        check_name(version.skill)
        if version.skill in release.ecms:
            raise _exists("skill", version.skill)
        ecm = parse_ecm(version.content, f"'{version.label}'")
        home = ecm.contract.task
        task = _home_task(objects.with_unsaved(files), tasks, home, version.task)
        task.check_fits(ecm, f"'{version.label}'")
        tasks.setdefault(home, task.id)
        ecms[version.skill] = ActiveEcm(id=ecm.id, label=version.label, task=home)
        files += [ecm.content, task.to_bytes()]
    compositions = {composition.name: composition.id for composition in command.compositions}
    adopted = release.followed_by(ecms, compositions, tasks=tasks, origin="adoption")
    for composition in command.compositions:
        if composition.name in release.compositions:
            raise _exists("composition", composition.name)
        objects.with_unsaved(files).program(composition, adopted)
        files.append(composition.to_bytes())
    # Skills and compositions share the names that anchors go by.
    if shared := adopted.ecms.keys() & adopted.compositions.keys():
        raise MarshalError(Code.ALREADY_EXISTS, f"'{min(shared)}' cannot name both a skill and a composition")
    for content in files:
        objects.put(content)
    return adopted


def check_buildable(command: Adopt) -> None:
    """Has robosuite build a user's own tasks, where it is installed, since an adopted task is never replaced."""
    if importlib.util.find_spec("robosuite") is None:
        return
    from skill_marshal_core.sim.scene.store import unsupported
    from skill_marshal_core.sim.stock.survey import check_task

    for task in (*(each.task for each in command.skills), *(each.task for each in command.compositions)):
        if task is not None and unsupported(task):
            check_task(task)


def _home_task(objects: ObjectStore, known: dict[str, str], name: str, given: Task | None) -> Task:
    """The task that an ECM names: the one given with it, else the release's, else a shipped one."""
    if given is not None:
        if given.name != name:
            raise MarshalError(Code.CONTRACT_MISMATCH, f"the skill was trained for task '{name}', not '{given.name}'")
        if known.get(name, given.id) != given.id:
            raise MarshalError(
                Code.ALREADY_EXISTS,
                f"another task named '{name}' is deployed; leave out --task to use that one, or rename this one",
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
