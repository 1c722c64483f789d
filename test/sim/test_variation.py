"""Objects' mass and friction, the light and a camera's pose, as values and as ranges."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from camera_skills import WRIST, camera_task
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.stock.environment import build_environment, reset_environment
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.spec import load_task
from support import shipped_program

IMAGE, FIRST = f"{WRIST}_image", np.zeros(1, int)


def model_of(task, seed):
    reset_environment(env := build_environment(task), seed)
    return env.sim.model._model


def test_the_peg_and_the_plate_are_objects_and_the_arms_are_not():
    task = load_task("peg_in_hole")
    plain, heavy = (
        model_of(each, 0) for each in (task, task.changed(dynamics={"object_mass": 3, "object_friction": 0.5}))
    )
    changed = {plain.body(body).name for body in np.flatnonzero(heavy.body_mass != plain.body_mass)}
    assert changed and all(name.startswith(("peg", "hole")) for name in changed)
    assert [heavy.body(name).mass / plain.body(name).mass for name in changed] == pytest.approx([3] * len(changed))
    np.testing.assert_allclose(heavy.geom_friction, plain.geom_friction * [0.5, 1, 1])


def test_each_seed_draws_from_a_range_alike_on_stock_and_in_a_batch_and_a_slippery_cube_is_dropped():
    nominal = shipped_program(composition="pick")
    program = nominal.under({"dynamics": {"object_mass": [5, 10], "object_friction": [0.005, 0.01]}})
    scenes, factors = [load_scene(each.task) for each in (nominal, program)], set()
    for seed in (1, 2):
        plain, drawn = (scene.variant(seed).body("cube_main").mass[0] for scene in scenes)
        assert drawn == model_of(program.task, seed).body("cube_main").mass[0] and 5 <= drawn / plain <= 10
        factors.add(round(drawn / plain, 6))
    assert len(factors) == 2
    assert [rollout(NativeWorld(each.task), each, np.arange(4)).successes for each in (nominal, program)] == [4, 0]


def picture(task, seed=0, kind=NativeWorld):
    (world := kind(task)).reset(np.array([seed]))
    return world.images(IMAGE, FIRST)[0].astype(int)


def test_a_camera_that_is_shifted_and_turned_sees_what_one_placed_there_does():
    task = camera_task(size=(32, 32))
    camera = model_of(task, 0).camera(WRIST)
    mount = Rotation.from_quat(camera.quat, scalar_first=True)
    # MuJoCo's camera looks along its own -z.
    turned = (mount * Rotation.from_rotvec([4, -3, -10], degrees=True)).as_quat(scalar_first=True).tolist()
    placed = {
        "size": [32, 32],
        "position": (camera.pos + mount.apply([0.01, 0.005, -0.02])).tolist(),
        "quaternion": turned,
    }
    expected = picture(task.changed(cameras={WRIST: placed}), kind=StockWorld)
    altered = task.changed(optics={"camera_offset": [0.01, 0.005, 0.02], "camera_turn": [4, -3, 10]})
    for kind in (StockWorld, NativeWorld):
        assert abs(picture(altered, kind=kind) - expected).mean() < 0.1
    assert abs(picture(task) - expected).mean() > 5


def test_the_light_is_drawn_from_the_seed():
    task = camera_task(size=(32, 32))
    dim = task.changed(optics={"light": [0.2, 0.6]})
    shares = [picture(dim, seed).mean() / picture(task, seed).mean() for seed in (0, 32, 0)]
    assert shares[0] == shares[2] != pytest.approx(shares[1], abs=0.01) and all(0.15 < each < 0.75 for each in shares)
