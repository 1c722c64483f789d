"""robosuite's NutAssemblySquare: drop the square nut over the square peg."""

from __future__ import annotations

from skill_marshal_core.arrays import Array
from skill_marshal_core.tasks.rules.base import State
from skill_marshal_core.tasks.rules.transport import Transport

TABLE_TOP, TABLE_CENTRE = 0.82, 0.795


class NutAssembly(Transport):
    task = "nut_assembly"
    objects = ("SquareNut",)
    parked = ("RoundNut",)
    targets = ((0.23, 0.1),)
    lift_height = TABLE_CENTRE + 0.2

    def arrived(self, offsets: Array, heights: Array) -> Array:
        return (abs(offsets) < 0.03).all(axis=-1) & (heights < TABLE_TOP + 0.05)

    def handles(self, state: State, positions: Array) -> Array:
        return state.site_xpos[:, self.index.sites["SquareNut_handle_site"], None]
