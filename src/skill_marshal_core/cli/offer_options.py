"""The arguments with which `check` and `propose` name a change."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli.options import pair
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.schema import is_yaml_path

FileArgument = Annotated[Path | None, typer.Argument(help="The candidate ECM, or an edited composition's YAML.")]
SkillOption = Annotated[str, typer.Option("--skill", help="The skill that it would replace.")]
AlsoOption = Annotated[list[str] | None, typer.Option("--also", metavar="SKILL=FILE", help="Another candidate.")]
CompositionOption = Annotated[str, typer.Option("--composition", metavar="YAML", help="An edited composition.")]
SelectorOption = Annotated[
    str, typer.Option("--selector", help="certified, naive, freeze, atomic_only, full_reval or hybrid.")
]


def build_offer(file: Path | None, skill: str, also: list[str] | None, composition: str, label: str = "") -> Offer:
    if is_yaml_path(str(file)) and not skill and not composition:
        file, composition = None, str(file)
    if bool(file) != bool(skill):
        raise MarshalError(
            Code.BAD_PARAMETER, "a candidate is FILE --skill NAME; 'skill-marshal status' lists the skills"
        )
    candidates = [Candidate(skill, str(file), label=label)] if file else []
    candidates += [Candidate(*pair("--also", "SKILL=FILE", text)) for text in also or []]
    return Offer(candidates, load_composition(composition) if composition else None)
