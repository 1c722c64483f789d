"""`skill-marshal doctor`, which checks a machine. It never changes the library or imports a user's module."""

from __future__ import annotations

import importlib
import importlib.util
import platform
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import typer

from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import EXIT_REJECT, emit
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import cache_folder
from skill_marshal_core.library.inspection import inspect
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.runtimes import setting
from skill_marshal_core.sim import modules
from skill_marshal_core.sim.cameras import graphics
from skill_marshal_core.sim.versions import PINS, installed_version
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.dossier import Dossier
from skill_marshal_core.tasks.spec import Task

_REINSTALL = "pip install " + " ".join(f"{name}=={version}" for name, version in PINS.items()) + " 'numpy<2'"
_PATCH = "import skill_marshal_core.patch_robosuite"


class Finding(NamedTuple):
    """The result of one check. `absent` is for a missing part that some uses do without."""

    status: Literal["ok", "absent", "failed"]
    detail: str
    remedy: str = ""


def doctor(library: LibraryOption = None, as_json: JsonOption = False) -> None:
    """Check this machine and its library. It gives a remedy for each fault, and exits 1 if anything has failed."""
    findings = _check_all(library_folder(library))
    healthy = all(finding.status != "failed" for finding in findings.values())
    lines = []
    for name, finding in findings.items():
        lines.append(f"{name:<11}{finding.status:<8}{finding.detail}".replace("\n", f"\n{'':<19}"))
        if finding.remedy:
            lines.append(f"{'':<19}remedy: {finding.remedy}")
    data = {"ok": healthy, "checks": {name: finding._asdict() for name, finding in findings.items()}}
    emit(as_json, data, lines)
    if not healthy:
        raise typer.Exit(EXIT_REJECT)


def _check_all(library: Path) -> dict[str, Finding]:
    """Runs every check. One that raises has failed, and the others still run."""
    checks: dict[str, tuple[Callable[[], Finding], str]] = {
        "python": (_python, ""),
        "simulator": (_simulator, f"run {_REINSTALL}"),
        "renderer": (lambda: _renderer(library), ""),
        "training": (_training, ""),
        "ros": (_ros, "source the ROS that this workspace was built with, or run 'make build' again"),
        "gpu": (_gpu, gpu.INSTALL_HINT),
        "warp": (_warp, ""),
        "library": (lambda: _library(library), "restore it from a backup, or name another with --library"),
        "modules": (lambda: _modules(library), f"correct ${modules.VARIABLE}"),
        "runtimes": (lambda: _runtimes(library), f"correct ${setting.VARIABLE}"),
        "cache": (_cache, "set $SKILL_MARSHAL_CACHE to a folder that you can write"),
    }
    findings = {}
    for name, (check, remedy) in checks.items():
        try:
            finding = check()
        except Exception as error:
            finding = Finding("failed", str(error) or type(error).__name__)
        findings[name] = finding if finding.status == "ok" or finding.remedy else finding._replace(remedy=remedy)
    return findings


def _python() -> Finding:
    detail = f"{platform.python_version()} at {sys.executable}"
    if sys.version_info[:2] in ((3, 11), (3, 12)):
        return Finding("ok", detail)
    return Finding("absent", f"{detail}, which the simulator does not support", "to probe, use Python 3.11 or 3.12")


def _simulator() -> Finding:
    found = {"mujoco": installed_version("mujoco", "mujoco-core"), "robosuite": installed_version("robosuite")}
    if set(found.values()) == {"absent"}:
        return Finding("absent", "not installed; only a robot's own machine does without")
    if wrong := [f"{name} is {found[name]}, not {pin}" for name, pin in PINS.items() if found[name] != pin]:
        return Finding("failed", "; ".join(wrong))
    if int((numpy := installed_version("numpy")).partition(".")[0]) >= 2:
        return Finding("failed", f"numpy is {numpy}, and robosuite needs one before 2")
    from skill_marshal_core.sim.stock.compat import load_robosuite

    try:
        load_robosuite()
    except ImportError as error:
        if not any(name in str(error) for name in ("libGL", "libglib", "libgthread")):
            raise
        return Finding("failed", str(error), "run sudo apt install libgl1 libglib2.0-0")
    versions = ", ".join(f"{name} {version}" for name, version in found.items())
    return Finding("ok", f"{versions}; robosuite works in a script of your own only after '{_PATCH}'")


def _renderer(folder: Path) -> Finding:
    """Its absence is a fault only where a deployed task has cameras."""
    if importlib.util.find_spec("mujoco") is None:
        return Finding("absent", "there is no simulator to render for", "none is needed on a robot's own machine")
    try:
        return Finding("ok", graphics.renderer())
    except graphics.NoRendererError as error:
        needed = any(task.cameras for task in _deployed_tasks(folder))
        return Finding("failed" if needed else "absent", f"cameras and replays need one ({error.causes})", error.remedy)


def _training() -> Finding:
    if missing := [name for name in ("torch", "pytorch_optimizer") if importlib.util.find_spec(name) is None]:
        return Finding("absent", f"'train' lacks {' and '.join(missing)}", "run pip install '.[train]' in a clone")
    return Finding("ok", f"torch {installed_version('torch')}")


def _ros() -> Finding:
    if importlib.util.find_spec("rclpy") is None:
        return Finding("absent", "no rclpy; only the nodes need it", "source ROS 2 Jazzy, or run 'make build'")
    importlib.import_module("rclpy")
    if importlib.util.find_spec("skill_marshal") is None:
        return Finding("absent", "rclpy, without our interfaces", "run 'make build', then 'source scripts/activate'")
    importlib.import_module("skill_marshal.msg")
    return Finding("ok", "rclpy and our interfaces")


def _gpu() -> Finding:
    if gpu.gpu_name() is None:
        return Finding("absent", "no NVIDIA GPU; probes run on the CPU", "if there is one, check 'nvidia-smi'")
    obstacle = gpu.why_no_gpu()
    return Finding("absent", obstacle) if obstacle else Finding("ok", str(gpu.gpu_name()))


def _warp() -> Finding:
    """Each task's qualification on this card. One that failed is no fault, since its probes run on the CPU."""
    if gpu.gpu_name() is None:
        return Finding("absent", "there is no GPU, so no task is qualified for one", "none is needed on the CPU")
    standings = [dossier.standing() for dossier in Dossier.all(gpu.DEVICE)]
    detail = "\n".join(each.reason for each in standings) or "no task is qualified for this GPU yet"
    if standings and all(each.passed for each in standings):
        return Finding("ok", detail)
    return Finding("absent", detail, "a large probe under --engine auto qualifies a task that has no result")


def _library(folder: Path) -> Finding:
    try:
        with Library(folder) as library:
            if faults := inspect(library).faults:
                return Finding("failed", f"{faults[0]} (of {len(faults)}; 'skill-marshal library verify' lists them)")
            release = library.active()
    except MarshalError as error:
        if error.code != Code.EMPTY_LIBRARY:
            raise
        return Finding("absent", f"{folder} is empty", "run 'skill-marshal adopt', or name another with --library")
    return Finding("ok", f"{folder}, at generation {release.generation}")


def _modules(folder: Path) -> Finding:
    allowed, tasks = modules.allowed_modules(), _deployed_tasks(folder)
    # A module that is installed in another interpreter cannot be found from this one.
    elsewhere = {name for task in tasks if task.runtime for name in task.modules}
    if lost := [entry for entry in allowed.values() if entry not in elsewhere and not modules.module_source(entry)]:
        return Finding("failed", f"cannot find {', '.join(lost)}")
    if barred := sorted({name for task in tasks for name in task.modules} - allowed.keys()):
        remedy = f"add each name or path to ${modules.VARIABLE}, as a project's env.sh does"
        return Finding("failed", f"deployed tasks need {', '.join(barred)}", remedy)
    return Finding("ok", ", ".join(allowed) or "none are allowed, and none are needed")


def _runtimes(folder: Path) -> Finding:
    names = {*setting.listed_runtimes(), *(task.runtime for task in _deployed_tasks(folder) if task.runtime)}
    found = ", ".join(f"{name} at {setting.interpreter(name)}" for name in sorted(names))
    return Finding("ok", found or "no other interpreter is listed")


def _deployed_tasks(folder: Path) -> list[Task]:
    """The tasks of the live release. There are none for a library that cannot be read, which has a check of its own."""
    try:
        with Library(folder) as library:
            release, objects = library.active(), library.objects
            tasks = [*map(objects.task, release.tasks.values())]
            tasks += [objects.composition(each).task for each in release.compositions.values()]
    except MarshalError:
        return []
    return tasks


def _cache() -> Finding:
    folder = cache_folder()
    with tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.parents) if each.exists())):
        return Finding("ok", str(folder))
