"""Every world's images are those of plain robosuite with `use_camera_obs`, and cameras change nothing else."""

import contextlib
import logging
from pathlib import Path

import mujoco
import numpy as np
import pytest

from camera_skills import WRIST, camera_file
from sim.door import DOOR
from sim.test_forks import compare, jerky
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition, atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.errors import Code
from skill_marshal_core.sim.cameras import full_models, posed
from skill_marshal_core.sim.cameras.painter import paint, paint_whole
from skill_marshal_core.sim.cameras.view import Assets, View, options_of
from skill_marshal_core.sim.choice import GpuOffer, decide
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.seeding import VARIANTS
from skill_marshal_core.sim.stock.environment import build_environment, reset_environment
from skill_marshal_core.sim.stock.plain import PlainWorld
from skill_marshal_core.sim.stock.survey import check_own_task
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.spec import load_task
from support import Flailing, refusal

PICK = load_task("pick")
AT_THE_FLOOR = {"size": [36, 52], "position": [0, 1.5, 0.9], "quaternion": [0, 0, 0.5, 0.866], "fovy": 70}
SEEING = PICK.changed(cameras={WRIST: [84, 84], "sideview": AT_THE_FLOOR})
SMALL = PICK.changed(cameras={WRIST: [24, 32]})
FIRST, ACTIVE = np.zeros(1, int), np.ones(1, bool)


@pytest.fixture
def own(monkeypatch):
    """Makes a Door task from one of the environments of `own_robosuite.py`."""
    monkeypatch.setenv("SKILL_MARSHAL_MODULES", str(Path(__file__).with_name("own_robosuite.py")))
    return lambda environment, **changes: DOOR.changed(
        environment=environment, modules=["own_robosuite"], cameras={"agentview": [40, 30]}, **changes
    )


def check_pixels(task, kinds, seeds, steps=1):
    """Steps each kind of world beside plain robosuite, compares their images, and returns robosuite's."""
    worlds, rng, found = [kind(task) for kind in kinds], np.random.default_rng(0), []
    with contextlib.closing(PlainWorld(task)) as plain:
        for seed, step in np.ndindex(len(seeds), steps + 1):
            action = rng.uniform(-1, 1, (1, task.action_size))
            if not step:
                plain.close()  # So that it builds its model anew, as robosuite does by default.
            for world in (plain, *worlds):
                world.step(action, ACTIVE) if step else world.reset(np.array([seeds[seed]]))
            for world in worlds:
                if isinstance(world, NativeWorld):
                    equalise(world, plain.env.sim.data._data)
                for name in task.images:
                    ours, theirs = world.images(name, FIRST), plain.images(name, FIRST)
                    assert (ours.shape, ours.dtype) == ((1, *task.images[name].shape), np.uint8)
                    # The kernel's step ends a millionth from robosuite's, which may tip a colour over to the next.
                    allowed = 3 if step and isinstance(world, HostedWorld) else 0
                    assert (ours != theirs).any(axis=3).sum() <= allowed, (type(world), name, seeds[seed], step)
            found.append([plain.images(name, FIRST)[0] for name in task.images])
    return found


def equalise(world, theirs):
    """Checks that the poses of a batch's moving bodies are robosuite's but for rounding, and takes that away."""
    model = world.datas[0].model
    for body in np.flatnonzero(model.body_weldid):
        for name in ("xpos", "xquat"):
            pose, expected = getattr(world.state, name)[0, body], getattr(theirs.body(model.body(body).name), name)
            assert abs(pose - expected).max() < 1e-5
            pose[:] = expected


def test_every_world_gives_robosuites_pixels():
    (wrist, side), (moved, _), *_ = check_pixels(SEEING, (StockWorld, HostedWorld, NativeWorld), [5], steps=2)
    assert (wrist != moved).mean() > 0.02 and side.std() > 10
    # Upright, the dark hand is at the bottom and the white table at the top.
    assert wrist[-5:].mean() < 100 < 200 < wrist[:5].mean()


def test_a_long_form_places_the_camera_and_this_one_sees_a_reflection():
    env = build_environment(SEEING)
    reset_environment(env, 5)
    model, camera = env.sim.model._model, env.sim.model._model.camera("sideview")
    assert np.allclose([*camera.pos, *camera.quat, *camera.fovy], [0, 1.5, 0.9, 0, 0, 0.5, 0.866, 70], atol=1e-4)
    view = View(Assets(model), "sideview", (36, 52), options_of(env))
    view.take(env.sim.data._data)
    reflected = paint(view)
    view.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
    assert (paint_whole(view) != reflected).any(axis=2).sum() > 20


def test_cameras_change_no_episode_and_share_the_scene():
    assert load_scene(SEEING) is load_scene(PICK)
    with NativeEngine(1) as engine:
        blind, seeing = (engine.run(Flailing(task.changed(horizon=5)), [1, 2]) for task in (PICK, SEEING))
    assert blind.reward.tolist() == seeing.reward.tolist() and blind.reward.all()


def test_a_camera_probe_does_not_go_to_warp_and_the_log_says_so(caplog):
    assert decide("auto", SMALL, lambda: GpuOffer(True, "it is fast"))[:2] == ("native", "batched")
    with Engines(1) as engines, caplog.at_level(logging.WARNING):
        assert engines.choose("warp", SMALL, 10_000).engine.name == "native"
    assert "warp's ray tracer does not give robosuite's pixels" in caplog.text


def test_an_unknown_camera_lists_the_known_ones_and_a_large_image_the_limit():
    message = refusal(Code.BAD_CONFIG, check_own_task, PICK.changed(cameras={"robot0_eye_in_hnd": [8, 8]}))
    assert f"did you mean '{WRIST}'" in message and "frontview, birdview, agentview" in message
    assert "2048" in refusal(Code.BAD_CONFIG, load_task, {"base": "pick", "cameras": {WRIST: [84, 2049]}})


def phased(task, last):
    """A phase that reads no image, one with chunks of 3 and two frames, and then `last`."""
    phases = [{"name": name, "skill": name, "max_steps": 5, "on_timeout": "next"} for name in "abc"]
    composition = Composition.model_validate({"name": "three", "task": task, "phases": phases})
    middle = parse_ecm(camera_file(task, chunk=3, frames=2))
    return Program(composition, {"a": jerky(task, 0), "b": middle, "c": parse_ecm(camera_file(task, last, chunk=10))})


def test_only_images_that_are_read_are_rendered(monkeypatch):
    painted = []
    monkeypatch.setattr(posed, "paint", lambda view: painted.append(view.size) or paint(view))
    with NativeEngine(1) as engine:
        assert engine.run(phased(SMALL, 1), [0]).steps.tolist() == [15]
    # The middle phase plans at its steps 0 and 3, and the second plan also needs the frame of step 2.
    assert len(painted) == 3 + 1


class TestSlow:
    def test_forks_and_threads_give_the_bits_of_whole_episodes(self):
        task = SMALL.changed(noise={"observation_sigma": 0.01}, action_delay=1)
        with Engines(workers=2) as engines:
            (first, whole), (second, _) = compare(engines, [phased(task, 1), phased(task, 2)], 4)
            two = engines.choose("native", task, 1).engine.run(phased(task, 1), [3, 4, 5])
        assert (first, second) == (whole, whole // 3)
        with NativeEngine(1) as engine:
            assert engine.run(phased(task, 1), [5, 4, 3]).reward.tolist() == two.reward.tolist()[::-1]

    def test_each_cube_has_its_own_size_whether_built_or_cached(self, tmp_path, monkeypatch):
        load_scene(SMALL)
        monkeypatch.setenv("SKILL_MARSHAL_CACHE", str(tmp_path))
        task, seeds = PICK.changed(cameras={WRIST: [128, 160]}), [7, 0, 7 + VARIANTS]
        expected = np.array(check_pixels(task, (HostedWorld, NativeWorld), seeds, steps=0))[:, 0]
        (file,) = tmp_path.glob("looks/*/7.npz")
        for content in (file.read_bytes(), b"PK damaged"):
            file.write_bytes(content)
            full_models._full_models.cache_clear()
            world = NativeWorld(task)
            world.reset(np.array(seeds))
            assert np.array_equal(world.images(f"{WRIST}_image", np.array([2, 0, 1])), expected[[2, 0, 1]])

    def test_what_a_reset_places_in_a_shipped_task_is_drawn_there(self):
        check_pixels(load_task("place").changed(cameras={"agentview": [48, 64]}), (NativeWorld,), [0])

    def test_a_matched_task_follows_the_door_the_colours_and_the_camera_of_each_reset(self, own):
        task = own("Painted")
        assert decide("native", task).world == "batched"
        (first,), _, (second,), _ = check_pixels(task, (NativeWorld,), [1, 1 + VARIANTS])
        assert (first != second).mean() > 0.5

    def test_an_image_is_of_the_substep_and_the_colours_that_robosuite_renders(self, own):
        check_pixels(own("Blushing", goal="", rate=30), (StockWorld, HostedWorld), [0], steps=4)

    def test_a_batch_refuses_colours_that_change_in_an_episode(self, own):
        task = own("Blushing", horizon=2)
        program = Program(atomic(task, "a"), {"a": parse_ecm(camera_file(task))})
        with NativeEngine(1) as engine:
            assert "edits its model's geom_rgba" in refusal(Code.PROBE_FAILED, engine.run, program, [0])

    def test_culling_changes_no_pixel_from_anywhere(self):
        env, rng, culled = build_environment(PICK), np.random.default_rng(0), []
        reset_environment(env, 0)
        model, data = env.sim.model._model, env.sim.data._data
        assets, camera = Assets(model), model.camera("agentview")
        for number in range(48):
            # Every other camera is close to the table, and a third of the scenes have that for their mirror.
            camera.pos[:] = [0, 0, 0.8] + rng.normal(size=3) * (0.8 if number % 2 else [0.3, 0.3, 0.05])
            camera.quat[:], camera.fovy[:] = (turn := rng.normal(size=4)) / np.linalg.norm(turn), rng.uniform(20, 140)
            mirrors = [model.geom(name).matid[0] for name in ("floor", "table_visual")]
            model.mat_reflectance[mirrors] = 0.8 * (number % 3 > 0), 0.6
            data.qpos[:7] = rng.uniform(-1.5, 1.5, 7)
            mujoco.mj_forward(model, data)
            view = View(assets, "agentview", tuple(rng.integers(1, 64, 2).tolist()), options_of(env))
            view.take(data)
            whole = paint_whole(view)
            view.take(data)
            assert np.array_equal(paint(view), whole) and np.array_equal(paint(view), whole), number
            culled.append(
                np.mean([geom.type == mujoco.mjtGeom.mjGEOM_NONE for geom in view.scene.geoms[: view.scene.ngeom]])
            )
        assert np.mean(culled) > 0.5
