"""robosuite's Stack: leave cube A standing on cube B."""

from __future__ import annotations

from skill_marshal_core.arrays import Array, as_float, namespace
from skill_marshal_core.tasks.geometry import norm
from skill_marshal_core.tasks.rules.base import Reading, Rules, State, nearness
from skill_marshal_core.tasks.rules.pick import LIFTED_HEIGHT


class Stack(Rules):
    task = "stack"
    objects = ("cubeA",)
    extra_touches = (("cubeA_g0", "cubeB_main"),)

    def judge(self, state: State, robot: dict[str, Array]) -> Reading:
        xp, hand = namespace(state.qpos), robot["robot0_eef_pos"]
        (a, a_quat), (b, b_quat) = self.pose(state, "cubeA_main"), self.pose(state, "cubeB_main")
        grasping, lifted = self.grasping(state, "cubeA"), a[:, 2] > LIFTED_HEIGHT
        success = lifted & ~grasping & self.touching(state, "cubeA_g0", "cubeB_main")
        reach = 0.25 * (nearness(norm(a - hand)) + as_float(grasping, a))
        lift = 1 + 0.5 * nearness(norm((a - b)[:, :2]), 1.0)
        features = {
            "cubeA_pos": a,
            "cubeA_quat": a_quat,
            "cubeB_pos": b,
            "cubeB_quat": b_quat,
            "cubeA_to_cubeB": b - a,
            "gripper_to_cubeA": a - hand,
            "gripper_to_cubeB": b - hand,
        }
        return Reading(features, xp.where(success, 1.0, xp.where(lifted, lift, reach) / 2), success)
