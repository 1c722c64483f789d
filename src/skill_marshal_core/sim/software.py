"""Names the software that a program's episodes depend on."""

from __future__ import annotations

from collections.abc import Iterable

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.sim import versions
from skill_marshal_core.sim.cameras.graphics import renderer_of
from skill_marshal_core.sim.simulators import task_software


def software_of(programs: Iterable[Program], engine: str) -> dict[str, str]:
    """The versions behind `programs` on `engine`. Episodes are stored with them, and reused only under the same."""
    return versions.software(engine) | {name: each for one in programs for name, each in own_software(one).items()}


def own_software(program: Program) -> dict[str, str]:
    """The versions that its task and its planners add to those of any engine."""
    parts = [renderer_of(program.task), task_software(program.task), *(each.software() for each in program.planners)]
    return {name: version for part in parts for name, version in part.items()}
