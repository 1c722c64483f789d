"""Finds what a command line names: in the library in `folder`, else among the shipped files, or in a YAML file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition, atomic, load_composition
from skill_marshal_core.ecm.format import MAX_ECM_BYTES, Ecm, files_folder, load_ecm, parse_ecm
from skill_marshal_core.ecm.reader import read_summary
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import read_file, shipped_skill
from skill_marshal_core.governance.fit import home_task, refuse_damaged
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.pinned import files_beside
from skill_marshal_core.library.records import Release
from skill_marshal_core.schema import is_yaml_path, read_yaml, shipped_names
from skill_marshal_core.tasks.spec import Task, load_task


def find_release(folder: Path | None) -> Release:
    """The live release. It is empty if there is no library."""
    try:
        with Library(library_folder(folder)) as library:
            return library.ledger.live()
    except MarshalError as error:
        if error.code == Code.EMPTY_LIBRARY:
            return Release()
        raise


def is_composition(name: str, folder: Path | None) -> bool:
    """Whether `find_composition` would take `name` for one."""
    return is_yaml_path(name) or name in shipped_names("compositions") or name in find_release(folder).compositions


def find_composition(name: str, folder: Path | None) -> Composition:
    """A deployed composition, else a shipped one, or the one in a YAML file."""
    deployed = find_release(folder).compositions
    if name in deployed:
        return _objects(folder).composition(deployed[name])
    known = sorted({*deployed, *shipped_names("compositions")})
    if name not in known and not is_yaml_path(name):
        raise MarshalError(Code.UNKNOWN_COMPOSITION, f"{unknown('composition', name, known)}, or a YAML file")
    return load_composition(name)


def find_task(name: str, folder: Path | None) -> Task:
    """The task of a composition, a skill's home task, or the one in a YAML file. Each shipped one has a composition."""
    if is_yaml_path(name):
        return load_composition(name).task if "phases" in read_yaml(name) else load_task(name)
    release = find_release(folder)
    if name in release.tasks and name not in release.compositions:
        return _objects(folder).task(release.tasks[name])
    known = sorted({*release.compositions, *release.tasks, *shipped_names("compositions")})
    if name not in known:
        raise MarshalError(Code.BAD_CONFIG, f"{unknown('task', name, known)}, or a YAML file")
    return find_composition(name, folder).task


def find_ecm(skill: str, folder: Path | None) -> Ecm:
    """A skill's active ECM, else the shipped one."""
    if active := find_release(folder).ecms.get(skill):
        return _objects(folder).ecm(active.id)
    if not shipped_skill(skill).is_file():
        raise MarshalError(Code.UNKNOWN_SKILL, f"the skill '{skill}' has no version yet; adopt one, or train it too")
    return load_ecm(shipped_skill(skill))


def find_program(name: str, alone: Path | None, folder: Path | None, scenario: str = "") -> Program:
    """A composition on the active release, or its task with the ECM in `alone` driving. That needs no library.

    With a `scenario` of that composition, it runs under that.
    """
    if scenario:
        if scenario not in (scenarios := find_composition(name, folder).scenarios):
            raise MarshalError(Code.BAD_PARAMETER, unknown("scenario", scenario, scenarios))
        return find_program(name, alone, folder).under(scenarios[scenario])
    if alone is not None:
        task = find_task(name, folder)
        ecm = _read_ecm(
            alone, task, lambda home: None if home == task.name and not is_yaml_path(name) else _find_home(home, folder)
        )
        return Program(atomic(task), {"atomic": ecm})
    composition = find_composition(name, folder)
    with Library(library_folder(folder)) as library:
        release = library.active()
        refuse_damaged(
            library.objects, {skill: ecm.id for skill, ecm in release.ecms.items() if skill in composition.skills}
        )
        program = library.objects.program(composition, release)
        if composition.id not in release.compositions.values():
            for skill, ecm in program.ecms.items():
                composition.task.check_fits(ecm, f"the ECM of '{skill}'", home_task(library.objects, release, skill))
        return program


def find_candidate(path: Path, skill: str, composition: Composition) -> tuple[str, Ecm]:
    """The skill of `composition` that a file would replace, and its ECM. An only skill need not be named."""
    skills = composition.skills
    if not skill and skills[1:]:
        raise MarshalError(Code.BAD_PARAMETER, f"--skill must say which skill {path} is for: {', '.join(skills)}")
    if skill and skill not in skills:
        raise MarshalError(Code.UNKNOWN_SKILL, unknown(f"skill of '{composition.name}'", skill, skills))
    return skill or skills[0], _read_ecm(path, composition.task, lambda _: None)


def _read_ecm(path: Path, task: Task, home_named: Callable[[str], Task | None]) -> Ecm:
    """An ECM that fits `task`, once a child process has read it."""
    content = read_file(path, MAX_ECM_BYTES)
    summary = read_summary(content, str(path))
    task.check_fits(summary, str(path), home_named(summary.contract.task))
    files_beside(summary.contract, files_folder(path), str(path))
    return parse_ecm(content, str(path), files_folder(path))


def _find_home(name: str, folder: Path | None) -> Task | None:
    """The deployed or shipped task of that name, if there is one."""
    if task_id := find_release(folder).tasks.get(name):
        return _objects(folder).task(task_id)
    return load_task(name) if name in shipped_names("tasks") else None


def _objects(folder: Path | None) -> ObjectStore:
    with Library(library_folder(folder)) as library:
        return library.objects
