"""Times a policy on the robot, before it may take over."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.policies.surroundings import Surroundings

RUNS, MOST_LATE = 10, 1


def time_step(program: Program, skill: str, seed: int = 0) -> float:
    """The seconds of a step in which a skill plans, on random inputs of the usual size and random images."""
    ecm, task, random = program.ecms[skill], program.task, np.random.default_rng(seed)
    features, actions = np.zeros((1, task.layout.width)), np.zeros((1, task.action_size))
    features[0, task.layout.columns(ecm.contract.state_features)] = random.normal(ecm.input_mean, ecm.input_std)
    cameras = ecm.contract.images or {}
    images = {name: random.integers(256, size=(1, *each.shape), dtype=np.uint8) for name, each in cameras.items()}
    run = program.policies[skill].start(Surroundings(np.array([seed]), np.array([0]), lambda name, _: images[name]))
    started = time.perf_counter()
    run.act(features, np.ones(1, bool), actions)
    return time.perf_counter() - started


def why_too_slow(program: Program, skill: str, deadline: float | None, checkpoint: Callable[[], None]) -> str:
    """Says how a skill misses the deadline in more than `MOST_LATE` of `RUNS` steps. Empty if it does not.

    Args:
        deadline: The seconds that the robot allows for an answer, by default half a control period, and at most one.
            Each step of the skill's delay adds a period.
        checkpoint: Is called before each step, and raises to break off.
    """
    period, delay = 1 / program.task.rate, program.ecms[skill].contract.delay or 0
    allowed, late = min(deadline or period / 2, period) + delay * period, []
    for seed in range(RUNS):
        checkpoint()
        if (seconds := time_step(program, skill, seed)) > allowed:
            late.append(seconds)
        if len(late) > MOST_LATE:
            terms = f"at {program.task.rate:g} Hz" + (f" with a delay of {delay} steps" if delay else "")
            return (
                f"'{skill}' is too slow for this robot: it takes {1000 * statistics.mean(late):.0f} ms to act, and the "
                f"deadline {terms} is {1000 * allowed:.0f} ms; use a smaller policy, or chunks with a longer delay"
            )
    return ""
