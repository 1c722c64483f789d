"""Batched rules for the robosuite environments that the fast engines support."""

from skill_marshal_core.tasks.rules.base import Rules
from skill_marshal_core.tasks.rules.nut_assembly import NutAssembly
from skill_marshal_core.tasks.rules.peg_in_hole import PegInHole
from skill_marshal_core.tasks.rules.pick import Pick
from skill_marshal_core.tasks.rules.place import PickPlaceMulti, Place
from skill_marshal_core.tasks.rules.stack import Stack

RULES: dict[str, type[Rules]] = {
    "Lift": Pick,
    "PickPlaceCan": Place,
    "Stack": Stack,
    "NutAssemblySquare": NutAssembly,
    "PickPlace": PickPlaceMulti,
    "TwoArmPegInHole": PegInHole,
}
