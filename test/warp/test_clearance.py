"""A pair of links that is skipped is never in contact, as MuJoCo's own collision detection judges."""

import itertools
import math

import mujoco
import numpy as np

from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.warp.clearance import find_clearances
from skill_marshal_core.tasks.spec import load_task


def test_no_cleared_cell_holds_a_contact():
    model = load_scene(load_task("pick")).model
    names = [f"robot0_link{number}_collision" for number in (0, 1, 3, 5, 7)] + ["gripper0_right_hand_collision"]
    pairs = np.array(list(itertools.combinations([model.geom(name).id for name in names], 2)))
    clearances = find_clearances(model, pairs)
    data, rng, cleared, touched = mujoco.MjData(model), np.random.default_rng(0), 0, 0
    for _ in range(3000):
        data.qpos[:7] = rng.uniform(-math.pi, math.pi, 7)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        contacts = {frozenset(pair) for pair in data.contact.geom.tolist()}
        for geoms, angles, clear in clearances:
            cell = (data.qpos[list(angles)] / (2 * math.pi) % 1 * len(clear)).astype(int)
            is_clear, touches = clear[tuple(cell)], frozenset(geoms) in contacts
            assert not (is_clear and touches)
            cleared, touched = cleared + is_clear, touched + touches
    assert min(cleared, touched) > 1000
