"""The software that an episode's outcome depends on."""

from __future__ import annotations

import functools
from importlib import metadata
from pathlib import Path

import skill_marshal_core
from skill_marshal_core.schema import digest
from skill_marshal_core.sim.modules import allowed_modules, module_source

PINS = {"mujoco": "4.2.0", "robosuite": "1.5.2"}
"""The versions that `sim/stock/compat.py` patches and the kernel follows."""
_PACKAGE = Path(skill_marshal_core.__file__).parent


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


def _digest_code(paths: list[Path]) -> str:
    files = [file for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])]
    return digest(b"".join(file.read_bytes() for file in files))[:16]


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
        "skill_marshal": skill_marshal_core.__version__,
        "rollout_code": source_digest("arrays.py", "ecm", "policies", "tasks", "composition", "sim"),
        "mujoco": installed_version("mujoco", "mujoco-core"),
        **{name: installed_version(name) for name in names},
        **{f"module {name}": _module_digest(entry) for name, entry in allowed_modules().items()},
    }


def _module_digest(entry: str) -> str:
    source = module_source(entry)
    return "absent" if source is None else _digest_code([source])
