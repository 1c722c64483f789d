"""Replaces robosuite's control step by one that runs all substeps but the first in the compiled kernel.

The first is robosuite's own, so it is robosuite that turns an action into goals, moves the grippers and
fills the robots' buffers. Python then runs again only after a substep at which an observable takes its
sample, which is usually the last alone.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from skill_marshal_core.sim.hosted.controllers import Controllers
from skill_marshal_core.sim.stock.compat import load_robosuite

_CLOCK = operator.attrgetter("_time_since_last_sample", "_sampled", "_sampling_timestep", "_current_delay")


def host_kernel(env: Any) -> None:
    """Replaces `MujocoEnv.step` for this one environment. A `step` of its own class still runs around it."""
    kind, base = type(env), load_robosuite().environments.base.MujocoEnv
    # Going round the metaclass keeps these classes out of robosuite's register.
    compiled = type.__new__(type(base), "Compiled", (base,), {"step": _step, "_reset_internal": _reset_internal})
    env.__class__ = type.__new__(type(kind), kind.__name__, (kind, compiled), {"__module__": kind.__module__})


def take_peak_force(env: Any) -> float:
    """The largest contact force on a robot, in newtons, in the kernel's substeps since this was last called."""
    peak: float = env._compiled_peak_force
    env._compiled_peak_force = 0.0
    return peak


def _reset_internal(env: Any) -> None:
    env._compiled_controllers, env._compiled_peak_force = None, 0.0
    load_robosuite().environments.base.MujocoEnv._reset_internal(env)


def _step(env: Any, action: np.ndarray) -> tuple[Any, float, bool, dict[str, Any]]:
    if env.done:
        raise ValueError("executing action in terminated episode")
    env.timestep += 1
    env.sim.step1()
    env._pre_action(action, True)
    env.sim.step2()
    controllers = env._compiled_controllers = env._compiled_controllers or Controllers(env)
    controllers.read_goals()

    left, made = int(env.control_timestep / env.model_timestep), 1
    while left:
        quiet = _skip_quiet_substeps(env, left - 1)
        env._compiled_peak_force = max(env._compiled_peak_force, controllers.advance(quiet + 1 - made))
        env._update_observables()
        left, made = left - quiet - 1, 0

    env.cur_time += env.control_timestep
    reward, done, info = env._post_action(action)
    return env._get_observations(), reward, done, info


def _skip_quiet_substeps(env: Any, most: int) -> int:
    """Runs the observables' clocks up to the next substep at which one samples, and says over how many."""
    observables = [each for each in env._observables.values() if each._enabled]
    clocks = [_quiet_ticks(*_CLOCK(each), env.model_timestep, most) for each in observables]
    quiet = min(map(len, clocks)) - 1
    for observable, ticks in zip(observables, clocks, strict=True):
        observable._time_since_last_sample, observable._sampled = ticks[quiet]
    return quiet


@functools.lru_cache(maxsize=4096)
def _quiet_ticks(
    time: float, sampled: bool, period: float, delay: float, substep: float, most: int
) -> tuple[tuple[float, bool], ...]:
    """An observable's clock now, and after each of up to `most` substeps before it samples.

    This is `Observable.update`'s arithmetic, rounding included: that decides which substep it is.
    """
    ticks = [(time, sampled)]
    for _ in range(most):
        time += substep
        if not sampled and (period - delay >= time or time >= period):
            break
        if time >= period:
            time, sampled = time % period, False
        ticks.append((time, sampled))
    return tuple(ticks)
