"""Leaving out the objects that a task parks changes nothing."""

import dataclasses

import mujoco
import numpy as np
import pytest

from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.native import world
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.scene.xml import trim
from skill_marshal_core.sim.stock.environment import make_environment, reset_environment
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import load_task


def with_parked_objects(task):
    """The task's scene with those objects put back, where robosuite's reset leaves them."""
    scene, env = load_scene(task), make_environment(task)
    reset_environment(env, 0)
    keep_all = type("KeepAll", (RULES[task.environment],), {"parked": ()})
    model = mujoco.MjModel.from_xml_string(trim(env.model.get_xml(), keep_all))
    assert model.nv == env.sim.model.nv > scene.model.nv
    qpos, _ = shared_joints(scene.model, model)
    placement, rest = scene.tables.placement, env.sim.data.qpos.copy()
    rest[qpos] = placement.rest
    drops = [each if each.qpos is None else dataclasses.replace(each, qpos=qpos[each.qpos]) for each in placement.drops]
    placement = dataclasses.replace(placement, rest=tuple(rest), drops=tuple(drops))
    return dataclasses.replace(scene, model=model, tables=dataclasses.replace(scene.tables, placement=placement))


def frames(task, seeds):
    """Every feature, reward, flag and force of the noisy expert's episodes, and their outcomes."""
    seen = []

    def watch(moment):
        seen.append(np.column_stack(moment.frame)[moment.active])

    episodes = rollout(world.NativeWorld(task), Expert(task, noisy=True), seeds, watch=watch)
    return np.concatenate(seen), episodes.success


@pytest.mark.parametrize("name", ["place", "nut_assembly"])
def test_whole_episodes_have_the_same_bits_with_the_parked_objects_put_back(name, monkeypatch):
    task, seeds = load_task(name), np.arange(3, 6)
    without, successes = frames(task, seeds)
    assert successes.any(), "an episode should get through its grasp"
    monkeypatch.setattr(world, "load_scene", with_parked_objects)
    np.testing.assert_array_equal(frames(task, seeds)[0], without)


def test_the_scene_that_warp_loads_keeps_robosuites_solver_options():
    task = load_task("place")
    world.NativeWorld(task).reset(np.arange(2))
    options = load_scene(task).model.opt
    assert (options.jacobian, options.disableflags) == (int(mujoco.mjtJacobian.mjJAC_AUTO), 0)
