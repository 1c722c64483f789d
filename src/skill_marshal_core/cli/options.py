"""The options that several commands take."""

from __future__ import annotations

import getpass
from pathlib import Path
from typing import Annotated, Any

import typer

from skill_marshal_core.errors import BadArgumentError
from skill_marshal_core.text import storable

LibraryOption = Annotated[
    Path | None, typer.Option("--library", metavar="DIR", help="The library; by default $SKILL_MARSHAL_LIBRARY.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
EngineOption = Annotated[str, typer.Option("--engine", help="auto, stock, native, warp or gymnasium.")]
WorkersOption = Annotated[int, typer.Option("--workers", min=0, max=1024, help="Cores to use; 0 for all.")]
ClusterOption = Annotated[str, typer.Option("--cluster", metavar="ADDRESS", help="Spread seeds over this Ray cluster.")]
NoCacheOption = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write cached probes.")]
AtomicOption = Annotated[Path | None, typer.Option("--atomic", metavar="FILE", help="Let this ECM drive alone.")]
ScenarioOption = Annotated[
    str, typer.Option("--scenario", metavar="NAME", help="Run this scenario of the composition.")
]
ActorOption = Annotated[str, typer.Option("--actor", "--by", help="Who asks; by default your login.")]
ReasonOption = Annotated[str, typer.Option("--reason", "--why", help="Why, for the record.")]
ProposalArgument = Annotated[
    str, typer.Argument(help="Its id, or the start of that; 'skill-marshal status' lists the open ones.")
]


def who(actor: str) -> str:
    """`--actor`, or else the login."""
    try:
        return storable(actor or getpass.getuser())
    except (KeyError, OSError):
        return "unknown"


def pair(option: str, form: str, text: str) -> tuple[str, str]:
    """The two sides of an option's value, whose `form` is like SKILL=FILE."""
    name, separator, value = text.partition("=")
    if not separator:
        raise BadArgumentError(f"{option} takes {form}, got '{text}'")
    return name, value


def parse_settings(changes: list[str] | None, option: str = "--set") -> dict[str, Any]:
    """What each `--set NAME=VALUE` gives. A value is YAML, as in `hidden=[64,64]`."""
    from skill_marshal_core.schema import parse_yaml

    pairs = [pair(option, "NAME=VALUE", text) for text in changes or []]
    return {name.strip(): parse_yaml(f"value: {value}", f"{option} {name}")["value"] for name, value in pairs}
