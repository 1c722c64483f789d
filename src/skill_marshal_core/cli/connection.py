"""How a command reaches the governor's side: through the library's folder, or over ROS."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from skill_marshal_core.api.connection import Link, LocalLink
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.library.library import library_folder

_ROS_PLUGIN = "skill_marshal_ros.remote"
"""It is loaded only when a command goes over ROS, so the core needs no ROS."""

RosOption = Annotated[
    str | None,
    typer.Option("--ros", metavar="NAMESPACE", help="Reach the governor over ROS, in this namespace; / for none."),
]


def connect(library: Path | None, ros: str | None, changes: Mapping[str, object] | None = None) -> closing[Link]:
    """Opens the link to the library or to a namespace. `changes` are a proposal's own settings."""
    if ros is None:
        return closing(LocalLink(library_folder(library), changes))
    if library is not None or changes:
        raise MarshalError(Code.BAD_PARAMETER, "with --ros the library and the settings are the governor's own")
    return closing(from_ros_package("RosLink", "--ros")(ros))


def from_ros_package(name: str, user: str) -> Any:
    """A class or function of the ROS package. With no ROS, the error says that `user` needs it."""
    try:
        return pkgutil.resolve_name(f"{_ROS_PLUGIN}:{name}")
    except ImportError as error:
        raise MarshalError(
            Code.UNAVAILABLE, f"{user} needs ROS 2 and the built skill_marshal package, both sourced ({error})"
        ) from error
