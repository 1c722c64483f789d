"""Reward and success against robosuite's own, in states that an expert never visits."""

import mujoco
import numpy as np
import pytest
import torch

from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.scene.reader import FrameReader
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.stock.environment import make_environment, reset_environment
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.rules.base import State
from skill_marshal_core.tasks.spec import load_task

QUARTERS = {"Milk": (0.0, 0.16), "Bread": (0.2, 0.16), "Cereal": (0.0, 0.4), "Can": (0.2, 0.4)}
GOALS = {
    "pick": {"cube": ((0.0, 0.0, 0.84), 0.03)},
    "stack": {"cubeB": ((0.0, 0.0, 0.825), 0.005), "cubeA": ((0.0, 0.0, 0.86), 0.03)},
    "place": {"Can": ((*QUARTERS["Can"], 0.86), 0.06)},
    "nut_assembly": {"SquareNut": ((0.23, 0.1, 0.85), 0.02)},
    "pick_place_multi": {name: ((*quarter, 0.85), 0.03) for name, quarter in QUARTERS.items()},
}
"""Where each object counts as in place, and a spread that often takes it out."""


def scatter_objects(name, data, rng):
    """Near their goals or, now and then, between fingers that are nearly closed."""
    data.qpos[7:9] = rng.uniform(0.01, 0.03) * np.array([1, -1])
    for each, (goal, spread) in GOALS[name].items():
        in_hand = rng.random() < 0.3 / len(GOALS[name])
        position = rng.normal(data.site("gripper0_right_grip_site").xpos, 0.01) if in_hand else rng.normal(goal, spread)
        quaternion = rng.normal([1, 0, 0, 0], 0.2)
        data.joint(f"{each}_joint0").qpos = [*position, *quaternion / np.linalg.norm(quaternion)]


def inserted(task):
    """The arms' joints at the end of an expert's episode."""
    world = NativeWorld(task)
    rollout(world, Expert(task), np.array([0]))
    return world.datas[0].qpos


@pytest.fixture(scope="module", params=[*GOALS, "peg_in_hole"])
def scattered(request):
    """A reader, a batch of states, and robosuite's reward and success for each."""
    task, rng = load_task(request.param), np.random.default_rng(0)
    scene, env = load_scene(task), make_environment(task)
    reset_environment(env, 0)
    stock, own = env.sim.data._data, mujoco.MjData(scene.model)
    qpos, _ = shared_joints(scene.model, env.sim.model._model)
    arms = inserted(task) if task.name == "peg_in_hole" else None
    states, expected = [], []
    for _ in range(200):
        if arms is None:
            scatter_objects(task.name, stock, rng)
        else:
            stock.qpos[:] = rng.normal(arms, 0.05)
        env.sim.forward()
        expected.append((env.reward(None), bool(env._check_success())))
        own.qpos[:] = stock.qpos[qpos]
        mujoco.mj_forward(scene.model, own)
        states.append([getattr(own, field).copy() for field in State._fields])
    batch = State(*map(np.array, zip(*states, strict=True)))
    return lambda: FrameReader(task, scene), batch, *map(np.array, zip(*expected, strict=True))


def test_reward_and_success_are_those_of_robosuite(scattered):
    reader, state, reward, success = scattered
    frame = reader().next(state)
    assert 20 < success.sum() < 180
    assert frame.success.tolist() == success.tolist()
    np.testing.assert_allclose(frame.reward, reward, atol=1e-9)


def test_tensors_give_what_arrays_do(scattered):
    reader, state, _, _ = scattered
    on_arrays, on_tensors = reader(), reader()
    # The second reading is the first with poses in the hand's frame.
    for _ in range(2):
        frames = on_arrays.next(state), on_tensors.next(State(*map(torch.tensor, state)))
        for array, tensor in zip(*frames, strict=True):
            np.testing.assert_allclose(tensor.numpy(), array, rtol=1e-12, atol=1e-12)
