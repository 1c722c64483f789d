"""A study file: a composition, and the versions of its ECMs that are to be compared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic
from pydantic import Field

from skill_marshal_core.composition.spec import Composition, load_composition
from skill_marshal_core.ecm.format import Ecm, load_ecm
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.library.library import Library
from skill_marshal_core.schema import Document, Name, is_yaml_path, read_yaml, validate
from skill_marshal_core.strict_yaml import TextLoader


class StudyFile(Document):
    """The contents of a study's YAML file; see `docs/study.md`.

    A version, and `shared`, map phases or skills to ECM files.

    Attributes:
        base: Where the ECMs that no file is given for come from, and a composition given by name.
        pairs: The pairs of versions to run every swap subset for. By default all of them.
        logged: How many of each cell's episodes are logged for the behavioural measures.
    """

    composition: str
    versions: dict[Name, dict[str, str] | None] = Field(min_length=2)
    shared: dict[str, str] | None = None
    base: Literal["shipped", "library"] = "shipped"
    episodes: int = Field(30, ge=1, le=100_000)
    first_seed: int = Field(10_000, ge=0, le=2**40)
    pairs: tuple[tuple[Name, Name], ...] | None = None
    logged: int = Field(30, ge=0, le=1000)

    @pydantic.model_validator(mode="after")
    def _check_versions(self) -> StudyFile:
        if len({name.casefold() for name in self.versions}) < len(self.versions):
            raise ValueError("the names of two versions differ only in letter case")
        for pair in self.pairs or ():
            if strangers := [name for name in pair if name not in self.versions]:
                raise ValueError(f"pairs: {unknown('version', strangers[0], self.versions)}")
            if pair[0] == pair[1]:
                raise ValueError(f"pairs: version '{pair[0]}' is paired with itself")
        return self


@dataclass(frozen=True)
class Study:
    """A study file with its ECMs loaded.

    Attributes:
        composition: Each phase has a skill of its own name here, so that it can be swapped alone.
        ecms: By version, then by phase.
    """

    file: StudyFile
    composition: Composition
    ecms: dict[str, dict[str, Ecm]]

    @property
    def phases(self) -> list[str]:
        return [phase.name for phase in self.composition.phases]

    @property
    def varied(self) -> list[str]:
        """The phases in which the versions differ."""
        return [phase for phase in self.phases if len({ecms[phase].id for ecms in self.ecms.values()}) > 1]


def load_study(path: Path, library_folder: Path) -> Study:
    """Reads a study file, whose paths are relative to it. The library is opened only for `base: library`."""
    file = validate(StudyFile, read_yaml(path, TextLoader), str(path))
    named = str(path.parent / Path(file.composition).expanduser()) if is_yaml_path(file.composition) else None
    try:
        if file.base == "shipped":
            return _bind(file, load_composition(named or file.composition), path.parent, _shipped_ecm)
        with Library(library_folder) as library:
            release, objects = library.active(), library.objects
            deployed = release.compositions.get(file.composition)
            composition = objects.composition(deployed) if deployed else load_composition(named or file.composition)
            active = {skill: each.id for skill, each in release.ecms.items()}
            return _bind(file, composition, path.parent, lambda s: objects.ecm(active[s]) if s in active else None)
    except MarshalError as error:
        raise MarshalError(error.code, f"{path}: {error}") from None


def _shipped_ecm(skill: str) -> Ecm | None:
    path = shipped_skill(skill)
    return load_ecm(path) if path.is_file() else None


def _bind(file: StudyFile, composition: Composition, folder: Path, base: Callable[[str], Ecm | None]) -> Study:
    if len({phase.name.casefold() for phase in composition.phases}) < len(composition.phases):
        raise MarshalError(Code.BAD_CONFIG, "the names of two phases differ only in letter case")
    if composition.jumps or not all(phase.skill for phase in composition.phases):
        raise MarshalError(Code.BAD_CONFIG, "a study needs phases that run in order, and that each have a skill")
    shared, ecms = _load_files(file.shared or {}, composition, folder), {}
    for version, files in file.versions.items():
        ecms[version] = {**shared, **_load_files(files or {}, composition, folder)}
        for phase in composition.phases:
            if (ecm := ecms[version].get(phase.name) or base(phase.skill)) is None:
                cause = f"the base, '{file.base}', has no '{phase.skill}'; give a file there or under 'shared'"
                raise MarshalError(Code.UNKNOWN_SKILL, f"version '{version}' has no ECM for '{phase.name}': {cause}")
            ecms[version][phase.name] = ecm
    phases = tuple(phase.model_copy(update={"skill": phase.name}) for phase in composition.phases)
    study = Study(file, composition.model_copy(update={"phases": phases}), ecms)
    if not study.varied:
        raise MarshalError(Code.BAD_CONFIG, "every version has the same ECMs, so there is nothing to swap")
    return study


def _load_files(files: Mapping[str, str], composition: Composition, folder: Path) -> dict[str, Ecm]:
    """Loads ECM files, and returns them by phase. A skill's name stands for every phase that uses it."""
    ecms = {}
    for key, name in files.items():
        phases = [p.name for p in composition.phases if p.name == key]
        phases = phases or [p.name for p in composition.phases if p.skill == key]
        if not phases:
            choices = dict.fromkeys([*(phase.name for phase in composition.phases), *composition.skills])
            raise MarshalError(Code.UNKNOWN_SKILL, unknown("phase or skill", key, choices))
        ecm = load_ecm(folder / Path(name).expanduser())
        composition.task.check_fits(ecm, name)
        for phase in phases:
            if phase in ecms:
                raise MarshalError(Code.BAD_CONFIG, f"phase '{phase}' is given two files, by its name and its skill's")
            ecms[phase] = ecm
    return ecms
