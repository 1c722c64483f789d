"""The robot's own copy of the release that it runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.ecm.format import read_contract
from skill_marshal_core.ecm.graph import onnx_libraries, open_session
from skill_marshal_core.ecm.reader import read_summary
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.files import remove_files, write_file
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Release
from skill_marshal_core.robot.episode import Episode


@dataclass(frozen=True)
class Deployment:
    """A release whose programs are loaded, verified and have run once. An episode keeps one from start to end."""

    release: Release
    programs: dict[str, Program]


class ReleaseCache:
    """Stores one release and its files on the robot's disk, so that the robot can boot with no server."""

    def __init__(self, folder: Path) -> None:
        self._objects, self._current = ObjectStore(folder / "objects"), folder / "release.json"

    def install(self, release: Release, fetch: Callable[[str], bytes]) -> Deployment:
        """Fetches a release's missing files, verifies it and runs it once, and only then makes it the one to boot from.

        Args:
            fetch: Returns the content of a file, given its id.
        """
        self._forget_if_revoked(release)
        self._objects.fetch_missing(release.object_ids(), fetch)
        deployment = self._deploy(release)
        write_file(self._current, release.model_dump_json().encode())
        remove_files([path for path in self._objects.folder.iterdir() if path.name not in release.object_ids()])
        return deployment

    def restore(self) -> Deployment | None:
        """Loads the release that was last installed, if any."""
        if not self._current.exists():
            return None
        return self._deploy(Release.model_validate_json(self._current.read_bytes()))

    def _forget_if_revoked(self, newer: Release) -> None:
        """Drops the stored release if a rollback stopped it: it must not boot again, even if `newer` never loads."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            if Release.model_validate_json(self._current.read_bytes()).generation < newer.abort_before:
                remove_files([self._current])

    def _deploy(self, release: Release) -> Deployment:
        objects = self._objects.remembering()
        compositions = {name: objects.composition(each) for name, each in release.compositions.items()}
        used = {skill for composition in compositions.values() for skill in composition.skills}
        for skill, ecm in release.ecms.items():
            if skill in used:
                _check_runs_here(objects, skill, ecm.id)
        programs = {name: objects.program(composition, release) for name, composition in compositions.items()}
        for program in programs.values():
            Episode(program).answer({name: np.zeros(size) for name, size in program.task.features.items()}, None)
        return Deployment(release, programs)


def _check_runs_here(objects: ObjectStore, skill: str, ecm_id: str) -> None:
    """Raises `MarshalError` unless this machine can run the ECM's ONNX graph, if it has one.

    The governor tried it on another onnxruntime. This one may crash or hang on it, so a child process goes first.
    """
    content, source = objects.get(ecm_id), f"ECM {ecm_id[:12]}"
    if "onnx" not in (read_contract(content, source).model_extra or {}):
        return
    try:
        read_summary(content, source)
        objects.ecm(ecm_id)
    except Exception as error:
        raise MarshalError(
            Code.UNAVAILABLE,
            f"this robot, with {_onnx_versions()}, cannot run '{skill}': {as_marshal_error(error)}; "
            "install the governor's versions of both here and restart the scheduler, or roll back",
        ) from error


def _onnx_versions() -> str:
    try:
        onnx, ort = onnx_libraries()
    except Exception:
        return "no working onnx and onnxruntime"
    return f"onnx {onnx.__version__} and onnxruntime {ort.__version__}"


def warm_up_onnx() -> None:
    """Opens a first ONNX session, where that is installed. Call it before any episode runs.

    The import and the first session each hold the GIL for tens of milliseconds, which a command cannot spare.
    """
    # A robot with no such skill must start whatever its ONNX install is like. One that has any fails at that load.
    with contextlib.suppress(Exception):
        onnx, _ = onnx_libraries()
        text = '<ir_version: 8, opset_import: ["" : 17]> warm (float[1] x) => (float[1] y) {y = Tanh(x)}'
        open_session(onnx.parser.parse_model(text).SerializeToString(), "the warm-up")
