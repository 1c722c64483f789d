"""Renders one episode on robosuite's full model, whichever engine moves it."""

from __future__ import annotations

from typing import Any, NamedTuple

import mujoco
import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import Moment, rollout
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.driver import Driver


class Shot(NamedTuple):
    """The picture of one control step. `pixels` are (height, width, 3)."""

    step: int
    phase: int
    pixels: np.ndarray


def film(driver: Driver, seed: int, engine: str, height: int, stride: int) -> tuple[list[Shot], bool]:
    """Renders every `stride`-th step and the last, and says whether the episode succeeded. `warp` runs on `native`."""
    stage, seeds = StockWorld(driver.task), np.array([seed])
    kind = decide(engine, driver.task).world
    batched = NativeWorld(driver.task) if kind == "batched" else None
    single = HostedWorld(driver.task) if kind == "hosted" else stage
    poses: list[tuple[int, np.ndarray]] = []

    def keep(moment: Moment) -> None:
        poses.append((int(moment.turn.phase[0]), (batched.datas[0] if batched else single.env.sim.data).qpos.copy()))

    success = bool(rollout(batched or single, driver, seeds, watch=keep).success[0])
    stage.reset(seeds)
    model, data = stage.env.sim.model._model, stage.env.sim.data._data
    columns = shared_joints(load_scene(driver.task).model, model)[0] if batched else np.arange(model.nq)
    poses.insert(0, (0, data.qpos[columns]))

    options = mujoco.MjvOption()
    options.geomgroup[0], options.sitegroup[:] = 0, 0
    # Where a scene has no such camera this gives -1, which is the free one.
    camera, shots = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "frontview"), []
    with _renderer(model, height) as renderer:
        for step in sorted({*range(0, len(poses), stride), len(poses) - 1}):
            phase, data.qpos[columns] = poses[step]
            mujoco.mj_forward(model, data)
            renderer.update_scene(data, camera, options)
            renderer.scene.flags[[int(mujoco.mjtRndFlag.mjRND_SHADOW), int(mujoco.mjtRndFlag.mjRND_REFLECTION)]] = 0
            shots.append(Shot(step, phase, renderer.render()))
    return shots, success


def _renderer(model: mujoco.MjModel, height: int) -> Any:
    width = height * 4 // 3
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    try:
        return mujoco.Renderer(model, height, width)
    except Exception as error:
        raise MarshalError(
            Code.UNAVAILABLE, f"MuJoCo cannot render here ({error}); with no display, install libosmesa6"
        ) from error
