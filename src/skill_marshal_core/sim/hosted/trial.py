"""Decides whether the compiled kernel can step a task's environment, from its controllers and a trial."""

from __future__ import annotations

import functools

import numpy as np

from skill_marshal_core.sim.hosted.controllers import obstacle_in
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.rollout import Frame
from skill_marshal_core.sim.seeding import VARIANTS
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.tasks.spec import Task

CONTROLLERS = ("OSC_POSE", "OSC_POSITION")
STEPS = 4
TOLERANCE = 1e-5
"""Absolute and relative. robosuite rounds some quaternions to float32."""


def why_not_hosted(task: Task) -> str | None:
    """Why only `stock` runs `task` exactly, or None."""
    if task.controller.type not in CONTROLLERS:
        return f"the kernel has the controllers {' and '.join(CONTROLLERS)} only, not {task.controller.type}"
    return _try(task.to_bytes())


@functools.cache
def _try(stored: bytes) -> str | None:
    """Compares a few random steps with stock's, and says what differs, or None.

    The episode that is compared follows another on the same stage, so that what leaks between them shows.
    """
    route_warnings_to_log()
    task = Task.model_validate_json(stored)
    stock = StockWorld(task)
    if obstacle := obstacle_in(stock.env):
        return obstacle
    hosted, rng, active = HostedWorld(task), np.random.default_rng(0), np.ones(1, bool)
    hosted.reset(np.array([0]))
    hosted.step(rng.uniform(-1, 1, (1, task.action_size)), active)
    frames = [world.reset(np.array([VARIANTS])) for world in (stock, hosted)]
    for step in range(STEPS + 1):
        if name := _first_difference(task, *frames):
            return f"in a trial, {name} differed from stock's after {step} control steps"
        if step < STEPS:
            hosted.take_state(stock)
            actions = rng.uniform(-1, 1, (1, task.action_size))
            frames = [world.step(actions, active) for world in (stock, hosted)]
    return None


def _first_difference(task: Task, *frames: Frame) -> str | None:
    if frames[0].features.shape != frames[1].features.shape:
        return "the number of features"
    expected, found = (
        {**task.layout.split(frame.features), "reward": frame.reward, "success": frame.success} for frame in frames
    )
    return next((f"'{n}'" for n in expected if not np.allclose(found[n], expected[n], TOLERANCE, TOLERANCE)), None)
