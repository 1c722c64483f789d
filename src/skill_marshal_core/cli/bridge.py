"""`skill-marshal arm`, `disarm` and `clear`, which switch a real robot's bridge over ROS."""

from __future__ import annotations

from typing import Annotated

import typer

from skill_marshal_core.cli.connection import from_ros_package
from skill_marshal_core.cli.options import JsonOption
from skill_marshal_core.cli.output import emit

NamespaceOption = Annotated[str, typer.Option("--ros", metavar="NAMESPACE", help="The bridge's namespace; / for none.")]


def arm(ros: NamespaceOption = "/", as_json: JsonOption = False) -> None:
    """Let episodes move the real robot. This itself moves nothing."""
    _switch("arm", ros, as_json)


def disarm(ros: NamespaceOption = "/", as_json: JsonOption = False) -> None:
    """Hold the real robot still, and let no episode start."""
    _switch("disarm", ros, as_json)


def clear(ros: NamespaceOption = "/", as_json: JsonOption = False) -> None:
    """End a fault of the robot's bridge, once its cause is gone."""
    _switch("clear", ros, as_json)


def _switch(service: str, namespace: str, as_json: bool) -> None:
    state = from_ros_package("switch_bridge", service)(namespace, service)
    emit(as_json, {"state": state}, [f"the bridge's state is {state}"])
