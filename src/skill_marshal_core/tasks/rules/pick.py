"""robosuite's Lift: raise a cube 4 cm above the table."""

from __future__ import annotations

from skill_marshal_core.arrays import Array, as_float, namespace
from skill_marshal_core.tasks.geometry import norm
from skill_marshal_core.tasks.rules.base import Reading, Rules, State, nearness

LIFTED_HEIGHT = 0.8 + 0.04


class Pick(Rules):
    task = "pick"
    objects = ("cube",)

    def judge(self, state: State, robot: dict[str, Array]) -> Reading:
        position, quaternion = self.pose(state, "cube_main")
        offset = position - robot["robot0_eef_pos"]
        success = position[:, 2] > LIFTED_HEIGHT
        shaping = nearness(norm(offset)) + 0.25 * as_float(self.grasping(state, "cube"), position)
        features = {"cube_pos": position, "cube_quat": quaternion, "gripper_to_cube_pos": offset}
        return Reading(features, namespace(position).where(success, 1.0, shaping / 2.25), success)
