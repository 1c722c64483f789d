"""Stores what is known of a task's qualification, for one card and one set of versions."""

from __future__ import annotations

import fcntl
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.files import cache_folder, read_file, write_file
from skill_marshal_core.schema import Document, digest_of
from skill_marshal_core.sim.versions import software
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.agreement import STANDARD, Standard
from skill_marshal_core.tasks.spec import Task

_MAX_BYTES = 1 << 16
_MODULE = "module "
_NAME_LENGTH = 64


class Outcome(Document):
    """How a try ended, or why a driver cannot serve."""

    passed: bool
    detail: str


class _Sealed(Document):
    """An outcome as it is stored. The seal shows damage, and a file that was made for something else."""

    outcome: Outcome
    seal: str


class Standing(NamedTuple):
    """Whether a task is qualified, and one clause on why."""

    passed: bool
    reason: str


def dossiers_folder() -> Path:
    return cache_folder() / "qualifications"


def _machine_folder(device: str, standard: Standard) -> Path:
    hardware = device if device == "cpu" else [gpu.gpu_name(), gpu.driver_version()]
    versions = {name: version for name, version in software("warp").items() if not name.startswith(_MODULE)}
    return dossiers_folder() / digest_of([hardware, versions, astuple(standard)])[:16]


@dataclass(frozen=True)
class Dossier:
    """The folder of one qualification. Whoever writes to it holds its lock.

    A try is a file that is made empty before `warp` runs, and replaced by the outcome. So a try that was killed, or
    whose file is damaged, still counts against the risk.
    """

    folder: Path

    @classmethod
    def of(cls, task: Task, device: str, standard: Standard = STANDARD) -> Dossier:
        modules = [software("warp").get(_MODULE + name) for name in task.modules]
        name = quote(task.name, safe="")[:_NAME_LENGTH]
        return cls(_machine_folder(device, standard) / f"{name}-{digest_of([task.id, modules])[:16]}")

    @classmethod
    def all(cls, device: str, standard: Standard = STANDARD) -> list[Dossier]:
        """Those of this card and these versions."""
        return [cls(folder) for folder in sorted(_machine_folder(device, standard).glob("*-*/"))]

    @property
    def task_name(self) -> str:
        return unquote(self.folder.name.rpartition("-")[0])

    @property
    def log(self) -> Path:
        return self.folder / "log"

    def outcome(self) -> Outcome | None:
        """The outcome of the try that ended, which is final. None if no try has a sound one."""
        return next(filter(None, map(self._read, sorted(self.folder.glob("try-*.json")))), None)

    def begin_try(self) -> int:
        """Counts one more try, and returns its number."""
        number = next(number for number in itertools.count(1) if not self._try(number).exists())
        write_file(self._try(number), b"")
        return number

    def end_try(self, number: int, outcome: Outcome) -> None:
        self._write(self._try(number), outcome)

    def refusal(self, driver_name: str) -> Outcome | None:
        """Why this driver cannot serve, if that has been found."""
        return self._read(self._refusal(driver_name))

    def refuse(self, driver_name: str, cause: str) -> None:
        self._write(self._refusal(driver_name), Outcome(passed=False, detail=f"{driver_name} cannot serve: {cause}"))

    @contextmanager
    def claim(self) -> Iterator[int | None]:
        """Gives the locked file's descriptor, or None if a qualification holds it. A child may inherit the lock."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("ab") as lock:
            yield lock.fileno() if _try_lock(lock.fileno(), fcntl.LOCK_EX) else None

    def is_running(self) -> bool:
        try:
            with (self.folder / "lock").open("rb") as lock:
                return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
        except OSError:
            return False

    def standing(self) -> Standing:
        """Where the qualification stands. It writes nothing."""
        running, name = self.is_running(), self.task_name
        if outcome := self.outcome():
            verb = "passed" if outcome.passed else "failed"
            return Standing(outcome.passed, f"{name} {verb} its qualification for warp: {outcome.detail}")
        if running:
            return Standing(False, f"{name} is being qualified for warp; see {self.log}")
        refusals = [each.detail for each in map(self._read, sorted(self.folder.glob("refused-*.json"))) if each]
        if refusals and not self._try(1).exists():
            return Standing(False, f"{name} needs a policy that both succeeds and fails to qualify; {refusals[0]}")
        return Standing(False, f"the qualification of {name} for warp has no result yet; see {self.log}")

    def _try(self, number: int) -> Path:
        return self.folder / f"try-{number}.json"

    def _refusal(self, driver_name: str) -> Path:
        return self.folder / f"refused-{digest_of(driver_name)[:16]}.json"

    def _write(self, path: Path, outcome: Outcome) -> None:
        write_file(path, _Sealed(outcome=outcome, seal=_seal(path, outcome)).model_dump_json(indent=1).encode())

    def _read(self, path: Path) -> Outcome | None:
        try:
            stored = _Sealed.model_validate_json(read_file(path, _MAX_BYTES))
        except (MarshalError, ValueError):
            return None
        return stored.outcome if stored.seal == _seal(path, stored.outcome) else None


def _seal(path: Path, outcome: Outcome) -> str:
    return digest_of([path.parts[-3:], outcome.id])


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
