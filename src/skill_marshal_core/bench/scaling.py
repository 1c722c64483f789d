"""Measures how the native engine scales: with a second worker, and with ten times the episodes."""

from __future__ import annotations

import math
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skill_marshal_core.bench.speed import Rate, first_seeds, timed
from skill_marshal_core.bench.workload import random_network
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.processes import exit_with_parent
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.progress import Report, counting
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

_CONTROL_ROWS = 4096
_CONTROL_PASSES = 16


class Scaling(NamedTuple):
    """How many times as fast two workers are as one, by the wall clock.

    Attributes:
        control: The same for plain arithmetic, which is all that this machine's second core has to give.
    """

    native: float
    control: float


class Footprint(NamedTuple):
    """A probe in a process of its own, with its CPU time and that process's peak resident bytes."""

    rate: Rate
    peak_memory: int


def two_workers(driver: Driver, episodes: int, report: Report, rounds: int = 3) -> Scaling:
    """Times two workers against one.

    Each worker gets `episodes`. Every figure is the best of `rounds`, taken in turn to even out other load.
    """
    progress = counting(report, f"{driver.task.name}: two workers", 4 * episodes * rounds)
    seeds, native, control = first_seeds(2 * episodes), [math.inf] * 2, [math.inf] * 2
    with NativeEngine(1) as one, NativeEngine(2) as two:
        for _ in range(rounds):
            for index, engine in enumerate((one, two)):
                native[index] = min(native[index], timed(engine, driver, seeds, time.perf_counter, progress).seconds)
                control[index] = min(control[index], _arithmetic(driver.task, workers=index + 1))
    return Scaling(native[0] / native[1], control[0] / control[1])


def _arithmetic(task: Task, workers: int) -> float:
    """The seconds that `workers` threads take over a fixed amount of compiled network arithmetic."""
    ecm = random_network(task)
    policy, everyone = Policy(ecm, np.arange(ecm.input_size)), np.ones(_CONTROL_ROWS, bool)
    features = np.random.default_rng(0).normal(size=(_CONTROL_ROWS, ecm.input_size))

    def work(passes: int) -> None:
        actions = np.zeros((_CONTROL_ROWS, ecm.action_size))
        for _ in range(passes):
            policy.act(features, everyone, actions)

    work(1)
    with ThreadPoolExecutor(workers) as pool:
        started = time.perf_counter()
        list(pool.map(work, [_CONTROL_PASSES] * 2))
        return time.perf_counter() - started


def tenfold(driver: Driver, episodes: int, report: Report) -> list[Footprint]:
    """Measures the time and memory of `episodes` and of ten times as many, on one worker."""
    progress, footprints = counting(report, f"{driver.task.name}: tenfold", 11 * episodes), []
    for count in (episodes, 10 * episodes):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exit_with_parent) as process:
            footprints.append(process.submit(_footprint, driver, count).result())
        progress(count)
    return footprints


def _footprint(driver: Driver, episodes: int) -> Footprint:
    with NativeEngine(1) as engine:
        rate = timed(engine, driver, first_seeds(episodes), time.process_time)
    # `getrusage` would give the parent's peak, which a child inherits.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Footprint(rate, 1024 * int(kibibytes))
