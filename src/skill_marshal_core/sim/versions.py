"""Names the versions of the software that an episode's outcome depends on."""

from __future__ import annotations

import functools
import re
from importlib import metadata
from pathlib import Path

from skill_marshal_core._version import __version__
from skill_marshal_core.schema import digest
from skill_marshal_core.sim.modules import allowed_modules, module_source

PINS = {"mujoco": "4.2.0", "robosuite": "1.5.2"}
"""The versions that `sim/stock/compat.py` patches and the kernel follows."""
_PACKAGE = Path(__file__).parents[1]
_MENTION = re.compile(
    rf"(?:\b{_PACKAGE.name}\.|\bfrom \.+)(\w+)|\bfrom (?:{_PACKAGE.name}|\.+) import (\([^)]*|.*)",
)
"""Matches an import of any form, or a module's dotted name in a string, and captures the names that follow."""


def installed_version(*distributions: str) -> str:
    """The version of the first of `distributions` that is installed."""
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return "absent"


@functools.cache
def source_digest(*parts: str) -> str:
    """A hash of some of this package's files and folders, so that an edit outdates what they made."""
    return _digest_code([_PACKAGE / part for part in parts])


def rollout_sources() -> list[str]:
    """The top-level files and folders of this package that the engines' folder imports, directly or not.

    A folder counts whole, so a module that is loaded by name counts too. The source is searched and not run,
    so the answer does not depend on which simulators are installed or loaded.
    """
    parts = {path.stem: path for path in _PACKAGE.iterdir() if path.is_dir() or path.suffix == ".py"}
    found = [__name__.split(".")[1]]
    for name in found:
        text = "\n".join(file.read_text(encoding="utf-8") for file in _python_files(parts[name]))
        words = {word for groups in _MENTION.findall(text) for word in re.findall(r"\w+", " ".join(groups))}
        found += sorted((words & parts.keys()) - set(found))
    return sorted(parts[name].name for name in found)


def _python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


def _digest_code(paths: list[Path]) -> str:
    return digest(b"".join(file.read_bytes() for path in paths for file in _python_files(path)))[:16]


@functools.cache
def software(engine: str) -> dict[str, str]:
    """Versions to store with evidence from `engine`, and to key its cache by."""
    names = [
        "robosuite",
        "numpy",
        "numba",
        "onnxruntime",
        *(["mujoco-warp", "warp-lang", "torch"] if engine == "warp" else []),
    ]
    return {
        "skill_marshal": __version__,
        "rollout_code": source_digest(*rollout_sources()),
        "mujoco": installed_version("mujoco", "mujoco-core"),
        **{name: installed_version(name) for name in names},
        **module_digests(),
    }


def module_digests() -> dict[str, str]:
    """A hash of the code of each of the user's modules that is allowed here."""
    return {f"module {name}": _module_digest(entry) for name, entry in allowed_modules().items()}


def _module_digest(entry: str) -> str:
    source = module_source(entry)
    return "absent" if source is None else _digest_code([source])
