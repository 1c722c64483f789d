"""Cuts one skill out of a composition, for a behaviour tree that does the sequencing itself."""

from __future__ import annotations

import pydantic
from pydantic import Field

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.phase import MAX_STEPS
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.schema import Document, validate


class SkillRequest(Document):
    """The options of a goal that runs one skill.

    Attributes:
        skill: A skill of the composition, or the name of a phase where it has several.
        until: An end condition, in place of the phase's.
        max_steps: A step budget, in place of the phase's.
        restart: Reset the robot as for a whole episode. Otherwise it goes on from where the last goal left it.
    """

    skill: str
    until: str | None = None
    max_steps: pydantic.PositiveInt | None = Field(None, le=MAX_STEPS)
    restart: bool = False


def single_skill(program: Program, request: SkillRequest) -> Program:
    """A program of the one phase that runs the skill, with its preconditions and invariants.

    Raises:
        MarshalError: No one phase runs it, or the end condition does not compile.
    """
    whole = program.composition
    phases = [each for each in whole.phases if each.skill and not each.call]
    found = [each for each in phases if each.name == request.skill] or [e for e in phases if e.skill == request.skill]
    if not found:
        raise MarshalError(Code.UNKNOWN_SKILL, unknown(f"skill of '{whole.name}'", request.skill, whole.skills))
    if found[1:]:
        names = ", ".join(each.name for each in found)
        raise MarshalError(
            Code.BAD_PARAMETER, f"several phases run '{request.skill}'; give one of their names: {names}"
        )
    phase = found[0].model_dump(exclude={"on_failure", "next"})
    phase |= request.model_dump(include={"until", "max_steps"}, exclude_none=True)
    phase["on_timeout"] = "next" if phase["until"] is None else "fail"
    alone = {"name": whole.name, "task": whole.task, "phases": [phase]}
    return Program(validate(Composition, alone, "the goal's options", Code.BAD_PARAMETER), program.ecms, program)
