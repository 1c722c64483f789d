"""The fast engines' scenes, against the environments that robosuite builds."""

import mujoco
import numpy as np
import pytest

from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.scene import export, store
from skill_marshal_core.sim.seeding import VARIANTS, variant_of
from skill_marshal_core.sim.stock.environment import make_environment, reset_environment
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import load_task


@pytest.mark.parametrize("name", [rules.task for rules in RULES.values()])
def test_a_seed_draws_the_model_and_start_that_robosuite_does(name):
    task = load_task(name)
    scene, env = store.load_scene(task), make_environment(task)
    for seed in (7, 2**62 + 30):
        reset_environment(env, seed)
        trimmed, full = scene.variant(variant_of(seed)), env.sim.model._model
        qpos, _ = shared_joints(trimmed, full)
        np.testing.assert_allclose(scene.start_states(np.array([seed]))[0], env.sim.data.qpos[qpos], atol=1e-12)
        for body in map(trimmed.body, range(trimmed.nbody)):
            assert body.mass == full.body(body.name).mass
            assert body.inertia.tolist() == full.body(body.name).inertia.tolist()
        colliding = [(model.geom_contype | model.geom_conaffinity) > 0 for model in (trimmed, full)]
        for geom in map(trimmed.geom, np.flatnonzero(colliding[0])):
            assert not geom.name or geom.size.tolist() == full.geom(geom.name).size.tolist()
        parked = [full.body(f"{each}_main").id for each in RULES[task.environment].parked]
        assert colliding[0].sum() == (colliding[1] & ~np.isin(full.geom_bodyid, parked)).sum()


def test_every_model_in_the_pool_has_a_cube_of_its_own():
    scene = store.load_scene(load_task("pick"))
    assert len({tuple(scene.variant(number).geom("cube_g0").size) for number in range(VARIANTS)}) == VARIANTS


@pytest.mark.parametrize("name", ["place", "nut_assembly"])
def test_parked_objects_stay_far_from_the_robot(name):
    task = load_task(name)
    env = make_environment(task)
    reset_environment(env, 0)
    model, data = env.sim.model._model, env.sim.data._data
    bodies = [model.body(f"{each}_main").id for each in RULES[task.environment].parked]
    nearest = np.inf
    for _ in range(task.horizon):
        mujoco.mj_step(model, data, 25)
        nearest = min(nearest, np.linalg.norm(data.xpos[bodies, :2], axis=1).min())
    assert 3 < nearest < np.inf


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[: len(content) // 2]])
def test_a_damaged_cache_is_built_again_and_then_used(damage, tmp_path, monkeypatch):
    task = load_task("pick")
    scene, built = store.load_scene(task), []
    monkeypatch.setenv("SKILL_MARSHAL_CACHE", str(tmp_path))
    monkeypatch.setattr(export, "export_scene", lambda task: built.append(task) or scene)
    store.scene_path(task).parent.mkdir()
    store.scene_path(task).write_bytes(damage(scene.to_bytes()))
    for _ in range(2):
        monkeypatch.setattr(store, "_LOADED", {})
        loaded = store.load_scene(task)
    assert built == [task]
    assert loaded.tables == scene.tables
    np.testing.assert_equal(loaded.varying, scene.varying)
