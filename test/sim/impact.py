"""A collision that begins and ends between two control steps of `pick`."""

import numpy as np

from skill_marshal_core.arrays import place, to_host
from skill_marshal_core.sim.native.world import NativeWorld


def throw_cube_at_hand(qpos, qvel, hand):
    """Sets one episode's state so that the cube glances off the fingers. `hand` is the point between the fingers."""
    qpos[9:12] = hand + place(np.array([0.08, 0.0, 0.01]), hand)
    qvel[9] = -6.0


def assert_warp_feels_the_impact(warp, task, seeds):
    """Only the last row is struck, with seed 3. The first has finished, so rows and worlds differ."""
    seeds, native = np.append(seeds, 3), NativeWorld(task)
    native.reset(seeds)
    like, row = warp.reset(seeds).features, len(seeds) - 1
    throw_cube_at_hand(native.datas[row].qpos, native.datas[row].qvel, native.hands[0][row])
    throw_cube_at_hand(warp.rows["qpos"][row], warp.rows["qvel"][row], warp.hands[0][row])
    actions, active = np.zeros((len(seeds), 7)), np.arange(len(seeds)) > 0
    for is_struck in (True, False):
        expected = native.step(actions, active).force
        assert (expected[row] > 10) == is_struck
        actual = to_host(warp.step(place(actions, like), place(active, like)).force)
        np.testing.assert_allclose(actual[active], expected[active], rtol=0.02)
