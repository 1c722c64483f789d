"""What `check` and `propose` share: the arguments that name a change, and how a verdict ends a command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from skill_marshal_core.cli import common
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.records import Decision
from skill_marshal_core.schema import is_yaml_path

FileArgument = Annotated[Path | None, typer.Argument(help="The candidate ECM, or an edited composition's YAML.")]
SkillOption = Annotated[str, typer.Option("--skill", help="The skill that it would replace.")]
AlsoOption = Annotated[list[str] | None, typer.Option("--also", metavar="SKILL=FILE", help="Another candidate.")]
CompositionOption = Annotated[str, typer.Option("--composition", metavar="YAML", help="An edited composition.")]
SelectorOption = Annotated[
    str, typer.Option("--selector", help="certified, naive, freeze, atomic_only, full_reval or hybrid.")
]

_EXIT = {"accept": 0, "reject": common.EXIT_REJECT, "inconclusive": common.EXIT_INCONCLUSIVE}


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


def pair(option: str, form: str, text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise MarshalError(Code.BAD_PARAMETER, f"{option} takes {form}, got '{text}'")
    return name, value


def finish(decision: Decision, as_json: bool) -> NoReturn:
    """Prints a verdict, and exits with its code. A probe that failed or was cancelled is an internal error."""
    shown = f"{decision.verdict}: {decision.reason}"
    if decision.activated:
        shown += f"\ngeneration {decision.generation} is live"
    elif decision.kind == "verdict" and decision.verdict in ("accept", "inconclusive"):
        shown += f"\nproposal {decision.proposal_id} is not live; 'skill-marshal status' shows what it waits for"
    common.emit(as_json, decision.model_dump(mode="json"), shown)
    raise typer.Exit(_EXIT.get(decision.verdict, common.EXIT_INTERNAL))
