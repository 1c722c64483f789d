"""Turns a release's files into programs that are ready for an episode."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.ecm.format import Ecm, read_contract
from skill_marshal_core.ecm.graph import onnx_libraries
from skill_marshal_core.ecm.reader import read_summary
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error, unknown
from skill_marshal_core.files import LARGE_BYTES
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Release
from skill_marshal_core.robot.episode import Episode
from skill_marshal_core.robot.hosting import host
from skill_marshal_core.robot.timing import time_step, why_too_slow


@dataclass(frozen=True)
class Deployment:
    """A release whose programs are loaded, verified and have run once. An episode keeps one from start to end.

    Attributes:
        software: The versions of what runs each skill outside the scheduler.
    """

    release: Release
    programs: dict[str, Program]
    software: dict[str, dict[str, str]] = field(default_factory=dict)

    def differences(self, probed_with: Mapping[str, Mapping[str, str]]) -> list[str]:
        """A sentence on each version that is not the one which a skill was probed with. Those are given by skill."""
        return [
            f"'{skill}' runs on {name} {version} here, and was probed on {theirs}"
            for skill, versions in self.software.items()
            for name, version in versions.items()
            if (theirs := probed_with.get(skill, {}).get(name, version)) != version
        ]


@dataclass(frozen=True)
class Terms:
    """How one release is loaded.

    Attributes:
        checkpoint: Is called between the steps of the work, and raises to break it off.
        timed: Whether a new policy that is too slow is refused.
        deadline: The seconds that the robot allows for an answer, if it has said.
        admit: Raises for a composition that this robot's settings do not let it run. A rollback is not asked about.
    """

    checkpoint: Callable[[], None] = lambda: None
    timed: bool = True
    deadline: float | None = None
    admit: Callable[[Composition], None] = lambda _: None


class NotReadyError(MarshalError):
    """A release that is loaded, and too slow or not verified.

    Attributes:
        programs: Whoever keeps them spares the next try their loading.
    """

    def __init__(self, cause: MarshalError, programs: dict[str, Program]) -> None:
        super().__init__(cause.code, cause.message)
        self.programs = programs


class Deployer:
    """Loads releases from a store. What an earlier one has in use is shared, and not loaded again."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects, self._slow = objects, set[str]()
        self._ecms: weakref.WeakValueDictionary[str, Ecm] = weakref.WeakValueDictionary()
        self._programs: weakref.WeakValueDictionary[tuple[str, ...], Program] = weakref.WeakValueDictionary()
        self._software: weakref.WeakKeyDictionary[Ecm, dict[str, str]] = weakref.WeakKeyDictionary()

    def deploy(self, release: Release, before: Release, terms: Terms) -> Deployment:
        """Loads a release, and runs each new policy.

        What `before` ran is not judged again, and nor is a rollback, which must take the place of a harmful release,
        apart from a policy in it that this robot has found too slow.

        Raises:
            NotReadyError: A new policy cannot be verified, or is too slow.
        """
        compositions = {name: self._objects.composition(each) for name, each in release.compositions.items()}
        for name, each in compositions.items():
            if release.origin != "rollback" and each.id != before.compositions.get(name):
                terms.admit(each)
        programs = {name: self._program(each, release, terms) for name, each in compositions.items()}
        known = self._ran_in(before)
        for program in programs.values():
            new = [skill for skill, ecm in program.ecms.items() if (ecm.id, program.task.rate) not in known]
            judged = [skill for skill in new if release.origin != "rollback" or program.ecms[skill].id in self._slow]
            try:
                self._try(program, judged, terms)
            except MarshalError as error:
                raise NotReadyError(error, programs) from None
        ecms = {skill: ecm for program in programs.values() for skill, ecm in program.ecms.items()}
        return Deployment(release, programs, {skill: self._software.get(ecm, {}) for skill, ecm in ecms.items()})

    def _ran_in(self, release: Release) -> set[tuple[str, float]]:
        """The id of each ECM that a release's compositions use, with the rate that they run it at."""
        ran: set[tuple[str, float]] = set()
        for composition_id in release.compositions.values():
            with contextlib.suppress(MarshalError):
                composition = self._objects.composition(composition_id)
                ran |= {(release.ecms[skill].id, composition.task.rate) for skill in composition.skills}
        return ran

    def _try(self, program: Program, judged: list[str], terms: Terms) -> None:
        for skill, ecm in program.ecms.items():
            terms.checkpoint()
            if skill in judged or ecm not in self._software:
                try:
                    self._warm_up(program, skill)
                except MarshalError as error:
                    # Each episode verifies its skills again, and says why it cannot start.
                    if skill in judged:
                        raise MarshalError(error.code, f"'{skill}' cannot run here: {error}") from None
        for skill in judged if terms.timed else ():
            if cause := why_too_slow(program, skill, terms.deadline, terms.checkpoint):
                self._slow.add(program.ecms[skill].id)
                raise MarshalError(Code.UNAVAILABLE, cause)

    def _warm_up(self, program: Program, skill: str) -> None:
        if planner := program.policies[skill].planner:
            planner.verify()
        time_step(program, skill)
        self._software[program.ecms[skill]] = planner.software() if planner else {}

    def _program(self, composition: Composition, release: Release, terms: Terms) -> Program:
        if missing := [skill for skill in composition.skills if skill not in release.ecms]:
            cause = unknown("skill", missing[0], release.ecms)
            raise MarshalError(Code.UNKNOWN_SKILL, f"composition '{composition.name}' uses an {cause}")
        ids = {skill: release.ecms[skill].id for skill in composition.skills}
        if (program := self._programs.get(key := (composition.id, *ids.values()))) is None:
            program = Program(composition, {skill: self._ecm(skill, each, terms) for skill, each in ids.items()})
            if not program.planners:
                Episode(program).answer({name: np.zeros(size) for name, size in program.task.features.items()}, None)
            self._programs[key] = program
        return program

    def _ecm(self, skill: str, ecm_id: str, terms: Terms) -> Ecm:
        terms.checkpoint()
        if (ecm := self._ecms.get(ecm_id)) is None:
            if (self._objects.size(ecm_id) or 0) > LARGE_BYTES:
                ecm = self._hosted(skill, ecm_id, terms)
            else:
                ecm = self._in_process(skill, ecm_id)
            self._ecms[ecm_id] = ecm
        return ecm

    def _hosted(self, skill: str, ecm_id: str, terms: Terms) -> Ecm:
        try:
            return host(self._objects.folder, ecm_id, terms.checkpoint)
        except MarshalError as error:
            terms.checkpoint()
            raise _cannot_run(skill, error) from error

    def _in_process(self, skill: str, ecm_id: str) -> Ecm:
        """The governor tried a graph on another onnxruntime. This one may crash on it, so a child goes first."""
        content, source = self._objects.get(ecm_id), f"ECM {ecm_id[:12]}"
        if "onnx" not in (read_contract(content, source).model_extra or {}):
            return self._objects.ecm(ecm_id)
        try:
            read_summary(content, source)
            return self._objects.ecm(ecm_id)
        except Exception as error:
            raise _cannot_run(skill, error) from error


def _cannot_run(skill: str, error: Exception) -> MarshalError:
    return MarshalError(
        Code.UNAVAILABLE,
        f"this robot, with {_onnx_versions()}, cannot run '{skill}': {as_marshal_error(error)}; "
        "install the governor's versions here and restart the scheduler, or roll back",
    )


def _onnx_versions() -> str:
    try:
        onnx, ort = onnx_libraries()
    except Exception:
        return "no working onnx and onnxruntime"
    return f"onnx {onnx.__version__} and onnxruntime {ort.__version__}"
