"""robosuite's Door as a task of a user's own, and a script that opens it."""

import numpy as np
from scipy.spatial.transform import Rotation

from skill_marshal_core.arrays import place, to_host
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.spec import load_task

FEATURES = {
    "robot0_eef_pos": 3,
    "robot0_eef_quat": 4,
    "robot0_gripper_qpos": 2,
    "door_pos": 3,
    "handle_to_eef_pos": 3,
    "hinge_qpos": 1,
    "handle_qpos": 1,
}
TERMS = {"name": "door", "environment": "Door", "robots": ["Panda"], "horizon": 80, "success": "any"}
DOOR = load_task({**TERMS, "goal": "hinge_qpos > 0.3", "action_size": 7, "features": FEATURES})


def with_all_features(**changes):
    return load_task({**TERMS, "goal": DOOR.goal, **changes})


class Opener:
    """Takes the lever, presses it down and pulls. On the `idle` seeds it stays still."""

    def __init__(self, task=DOOR, idle=()):
        self.task, self.idle = task, idle

    def start(self, seeds, like):
        return _Run(self.task, ~np.isin(seeds, self.idle))


class _Run:
    def __init__(self, task, working):
        self.layout, self.working = task.layout, working[:, None]

    def act(self, features, active):
        seen = self.layout.split(to_host(features).astype(float))
        gap, lever = seen["handle_to_eef_pos"], seen["handle_qpos"]
        turn = 3 * np.cross(Rotation.from_quat(seen["robot0_eef_quat"]).apply([0, 0, 1]), [0, -1, -1])
        astray = length(gap[:, [0, 2]]) + 0.03 * length(turn)
        move = 25 * (gap + [0, 1, 0] * np.clip(2 * astray - 0.06, 0, 0.1))
        near = length(gap) < 0.045
        held = near & (seen["robot0_gripper_qpos"][:, :1] < 0.032)
        press, pull = 1.5 * np.clip(3 * (1.4 - lever), 0, 1), 1.5 * np.clip(3 * (lever - 0.6), 0, 1)
        move += held * np.hstack([press * np.sin(lever), pull, -press * np.cos(lever)])
        actions, never = self.working * np.hstack([move, turn, np.where(near, 1, -1)]), active & False
        return Turn(place(actions, features), never, never, place(np.zeros(len(active), np.int64), features))


def length(vectors):
    return np.linalg.norm(vectors, axis=1, keepdims=True)
