"""A short comparison with `native`, which a device must pass before it is given probes."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.arrays import place, to_host
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.warp.buffers import Buffers
from skill_marshal_core.sim.warp.world import WarpWorld
from skill_marshal_core.tasks.spec import Task

_TOLERANCE = 1e-3
"""Metres and radians, for the median episode. The actions move a joint some ten times as far."""


def run_trial(task: Task, count: int) -> None:
    """Takes one control step of `count` episodes and one more of every other one. Call it inside `on_device`."""
    seeds, rng = np.arange(count), np.random.default_rng(0)
    native, warp = NativeWorld(task), WarpWorld(task, Buffers.first_guess(task), count)
    native.reset(seeds)
    like = warp.reset(seeds).features
    positions = task.layout.columns(name for name in task.features if name.endswith("_pos"))
    for active in (seeds >= 0, seeds % 2 == 1):
        actions = rng.uniform(-1, 1, (count, task.action_size))
        actual = to_host(warp.step(place(actions, like), place(active, like)).features)
        warp.check()
        errors = [(actual - native.step(actions, active).features)[:, positions]]
        errors += [to_host(hand) - expected for hand, expected in zip(warp.hands, native.hands, strict=True)]
        error = np.median(abs(np.hstack(errors))[active].max(axis=1))
        if not error <= _TOLERANCE:
            raise MarshalError(Code.PROBE_FAILED, f"warp is {error:.2g} from native on {task.name} after a step")
