"""The shipped skills, on a few seeds that no training saw. `docs/results.md` has the rates on stock robosuite."""

import pytest

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.files import shipped
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.schema import shipped_names
from skill_marshal_core.sim.native.engine import NativeEngine


@pytest.mark.parametrize("name", ["pick", "place", "stack", "nut_assembly", "pick_place_multi"])
def test_the_shipped_release_solves_the_task_phase_by_phase(name):
    composition = load_composition(name)
    program = Program(composition, {each.skill: parse_ecm(each.content) for each in shipped_release("tester").skills})
    with NativeEngine(1) as engine:
        episodes = engine.run(program, range(4))
    assert episodes.successes >= (2 if name == "pick_place_multi" else 3)
    assert (episodes.phase[episodes.success] == len(composition.phases) - 1).all()


def test_every_task_is_deployed_within_the_size_allowed():
    assert sorted(each.name for each in shipped_release("tester").compositions) == shipped_names("tasks")
    assert sum(file.stat().st_size for file in shipped("skills").rglob("*")) <= 15_000_000
