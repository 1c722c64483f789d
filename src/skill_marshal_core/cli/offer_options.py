"""The arguments with which `check` and `propose` name a change."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.api.checking import offer_from
from skill_marshal_core.cli.options import pair
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.text import storable

FileArgument = Annotated[Path | None, typer.Argument(help="The candidate ECM, or an edited composition's YAML.")]
SkillOption = Annotated[str, typer.Option("--skill", help="The skill that it would replace.")]
AlsoOption = Annotated[list[str] | None, typer.Option("--also", metavar="SKILL=FILE", help="Another candidate.")]
CompositionOption = Annotated[str, typer.Option("--composition", metavar="YAML", help="An edited composition.")]
SelectorOption = Annotated[
    str, typer.Option("--selector", help="certified, naive, freeze, atomic_only, full_reval or hybrid.")
]


def build_offer(file: Path | None, skill: str, also: list[str] | None, composition: str, label: str = "") -> Offer:
    more = [pair("--also", "SKILL=FILE", text) for text in also or []]
    return offer_from(file, skill, [(storable(name), path) for name, path in more], composition, label)
