"""Reads the machine's list of other interpreters. A task or a skill can only pick one of them by name."""

from __future__ import annotations

import os
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.text import printable

VARIABLE = "SKILL_MARSHAL_RUNTIMES"


def listed_runtimes() -> dict[str, Path]:
    """The interpreter of each runtime, by name. A link is not followed, since that would leave a virtual environment.

    Raises:
        MarshalError: The setting is not `NAME=PATH`, parted by commas.
    """
    listed: dict[str, Path] = {}
    for entry in filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(","))):
        name, _, path = map(str.strip, entry.partition("="))
        if not name or not path:
            raise _refusal(f"{VARIABLE} has '{entry}'; expected NAME=/path/to/python, parted by commas")
        if name in listed:
            raise _refusal(f"{VARIABLE} lists '{name}' twice")
        listed[name] = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111  Path's own raises for an unknown user.
    return listed


def interpreter(name: str) -> Path:
    """The Python of the runtime `name`.

    Raises:
        MarshalError: This machine lists no such runtime, or what it lists is no program.
    """
    listed = listed_runtimes()
    if name not in listed:
        others = f" (it has {', '.join(listed)})" if listed else ""
        raise _refusal(
            f"this machine has no runtime '{name}'{others}; install it in an environment of its own, "
            f"and set {VARIABLE}={name}=/path/to/its/bin/python"
        )
    path = listed[name]
    if not os.access(path, os.X_OK) or path.is_dir():
        raise _refusal(f"{VARIABLE} gives {path} for '{name}', which is no program; name its bin/python")
    return path


def _refusal(message: str) -> MarshalError:
    return MarshalError(Code.BAD_CONFIG, printable(message))
