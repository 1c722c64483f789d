"""A small release whose every command says which version of which skill gave it."""

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.ecm.contract import Contract
from skill_marshal_core.ecm.format import encode_ecm, parse_ecm
from skill_marshal_core.governance.changes import Adopt, FirstVersion

COMPOSITION = "drill"
SKILLS = ("drill/0", "drill/1")
SPARES = tuple(f"drill/{number}" for number in range(2, 52))
"""Skills that the composition does not use."""
_UNIT = 2.0**-16
_CONTRACT = Contract(format=1, task="pick", features=("cube_pos",), activation="relu", output="linear")


def ecm(skill, version):
    """The file of a policy whose action is a constant, too small to move the arm."""
    bias = np.zeros(7)
    bias[:2] = int(skill.partition("/")[2]) * _UNIT, version * _UNIT
    return encode_ecm(_CONTRACT, {"layers.0.weight": np.zeros((7, 3)), "layers.0.bias": bias})


def author(action):
    """The skill and the version that gave `action`."""
    return f"drill/{round(action[0] / _UNIT)}", round(action[1] / _UNIT)


def composition():
    phases = [{"name": skill, "skill": skill, "max_steps": 5} for skill in SKILLS]
    return build_composition({"name": COMPOSITION, "task": "pick", "phases": phases}, "the drill")


def first_program():
    return Program(composition(), {skill: parse_ecm(ecm(skill, 0)) for skill in SKILLS})


def adoption(skills, *compositions):
    versions = tuple(FirstVersion(skill=skill, content=ecm(skill, 0), label="0") for skill in skills)
    return Adopt(skills=versions, compositions=compositions, actor="drill")
