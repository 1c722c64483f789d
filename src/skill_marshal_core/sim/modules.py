"""Imports the Python modules that register a user's own environments, robots and controllers.

A task is data, and may arrive from anyone on the network. So it only names its modules, and a process
imports none but those that its operator has listed in `SKILL_MARSHAL_MODULES`. Workers inherit that list.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError

VARIABLE = "SKILL_MARSHAL_MODULES"


def module_name(entry: str) -> str:
    """The name of an entry, which is an installed module's name or the path of a file or a package."""
    return Path(entry).stem if is_path(entry) else entry


def is_path(entry: str) -> bool:
    return os.sep in entry or entry.startswith(".") or entry.endswith(".py")


def allowed_modules() -> dict[str, str]:
    """The entries of `SKILL_MARSHAL_MODULES`, by the name of their module."""
    return {module_name(entry): entry for entry in os.environ.get(VARIABLE, "").split(os.pathsep) if entry}


def module_source(entry: str) -> Path | None:
    """The file or folder that holds an entry's code, or None if there is none. Nothing is imported."""
    if is_path(entry):
        path = Path(entry).expanduser().resolve()
        return path if path.exists() else None
    spec = importlib.util.find_spec(entry.partition(".")[0])
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return next((Path(place) for place in places if place and Path(place).exists()), None)


def allowed_entries(names: tuple[str, ...], source: str) -> dict[str, str]:
    """The entry of each of `names`. It raises a `MarshalError` that names `source` if one is not allowed."""
    allowed = allowed_modules()
    for name in names:
        if name not in allowed:
            raise MarshalError(
                Code.BAD_CONFIG,
                f"{source} needs the module '{name}', which is not allowed here; if you trust it, add its name or "
                f"its file's path to ${VARIABLE}, which lists {', '.join(allowed) or 'none'}",
            )
    return {name: allowed[name] for name in names}


def import_modules(names: tuple[str, ...], source: str) -> None:
    """Imports all of `names`, or none if one is not allowed."""
    for entry in allowed_entries(names, source).values():
        try:
            _import(entry)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            cause += f"; for the file in this folder, give {entry}.py" if Path(f"{entry}.py").is_file() else ""
            raise MarshalError(Code.BAD_CONFIG, f"{source}: cannot import {entry}: {cause}") from error


def _import(entry: str) -> None:
    if not is_path(entry):
        importlib.import_module(entry)
        return
    path = module_source(entry)
    if path is None:
        raise FileNotFoundError("it does not exist")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = importlib.import_module(module_name(entry))
    found = getattr(module, "__file__", None)
    if found is None or path not in (Path(found).resolve(), Path(found).resolve().parent):
        raise ImportError(f"that name imports {module}; give yours another")
