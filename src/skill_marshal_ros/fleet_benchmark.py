"""Measures one governor with many robots: its cost an episode, whether one is lost, and how fast a rollback spreads.

scripts/isolated python -m skill_marshal_ros.fleet_benchmark [ROBOTS ...]

Each robot is a process with the real scheduler and a light arm. Whatever their number, they run ten episodes a second.
"""

from __future__ import annotations

import functools
import gc
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from skill_marshal import action, msg, srv

from skill_marshal_core.api.connection import LocalLink, submit
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.governance.changes import Adopt, FirstVersion, Review
from skill_marshal_core.processes import exit_with_parent
from skill_marshal_core.robot.cache import warm_up_plain
from skill_marshal_ros import qos
from skill_marshal_ros.light_arm import LightArm
from skill_marshal_ros.load_benchmark import constant_ecm, cpu_seconds
from skill_marshal_ros.local_system import LocalSystem
from skill_marshal_ros.loopback import udp_on_loopback
from skill_marshal_ros.runtime import every
from skill_marshal_ros.scheduler import Scheduler

EPISODES, EPISODES_A_SECOND, ROLLBACKS = 300, 10, 5
_IDLE_SECONDS, _PATIENCE = 20, 600
_WIDTH = 265
"""Hidden layers of this width make a file as large as a shipped skill's."""

_FORKS = multiprocessing.get_context("fork")


class _Floor:
    """What the robots share with the benchmark, in memory, so that watching them costs DDS nothing."""

    def __init__(self, robots: int) -> None:
        self.robots, self.working, self.finished = robots, _FORKS.RawValue("b"), _FORKS.Value("i")
        self.generations, self.loaded_at = _FORKS.RawArray("i", robots), _FORKS.RawArray("d", robots)

    def all_run(self, generation: int) -> bool:
        return set(self.generations) == {generation}


def _be_a_robot(system: LocalSystem, floor: _Floor, number: int) -> None:
    exit_with_parent()
    name, period = f"robot_{number}", floor.robots / EPISODES_A_SECOND
    given = {"fleet": system.namespace, "robot_id": name, "cache": system.folder / name, "recording_megabytes": 0}
    given["refuse_slow"] = False  # A policy that is timed beside 49 others on the same cores seems slow.
    arguments = ["--ros-args", "-r", f"__ns:=/{name}", "--log-level", "fatal"]
    rclpy.init(
        args=arguments + [part for k, v in given.items() for part in ("-p", f"{k}:={v}")], domain_id=system.domain_id
    )
    arm, executor = rclpy.create_node("arm", start_parameter_services=False), SingleThreadedExecutor()
    LightArm(arm, {"cube_pos": 3}, lambda actions: {"goal": 1 if len(actions) >= 4 else 2})
    goals = ActionClient(arm, action.ExecuteComposition, "scheduler/execute")

    def count(result: Any) -> None:
        with floor.finished.get_lock():
            floor.finished.value += result.result().result.success

    def note(status: Any) -> None:
        if status.generation != floor.generations[number]:
            floor.loaded_at[number], floor.generations[number] = time.monotonic(), status.generation

    def work() -> None:
        if floor.working.value:
            sent = goals.send_goal_async(action.ExecuteComposition.Goal(composition="job"))
            sent.add_done_callback(lambda _: sent.result().get_result_async().add_done_callback(count))

    arm.create_subscription(msg.SchedulerStatus, "scheduler/status", note, qos.LATCHED)
    time.sleep(random.SystemRandom().uniform(0, period))
    every(arm, period, work)
    for node in (arm, Scheduler()):
        executor.add_node(node)
    executor.spin()


def _until(holds: Callable[[], object], pause: float = 0.5) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"The fleet stood still for {_PATIENCE} s.")
        time.sleep(pause)


def _measure(system: LocalSystem, floor: _Floor) -> None:
    client, link = system.client(), LocalLink(system.library)
    robots, working, finished, all_run = floor.robots, floor.working, floor.finished, floor.all_run

    def begin_trial(version: int) -> str:
        fields = {"skill": "reach", "data": constant_ecm(version, _WIDTH)}
        proposal = client.verdict(client.call(srv.ProposeUpdate, "governor/propose_update", **fields).proposal_id)
        _until(lambda: sum(bool(each.trials) for each in link.overview().status.robots) == robots)
        return str(proposal.proposal_id)

    _until(lambda: all_run(1))
    trial, used = begin_trial(1), functools.partial(cpu_seconds, system.processes["governor"].pid)
    before = used()
    time.sleep(_IDLE_SECONDS)
    idle, before, started = (used() - before) / _IDLE_SECONDS, used(), time.monotonic()
    working.value = True
    _until(lambda: finished.value >= EPISODES, 0.1)
    cost = (used() - before - idle * (time.monotonic() - started)) / finished.value
    print(f"{robots} robots: {idle:.1%} of a core when idle, and {1000 * cost:.1f} ms more an episode of a trial")

    times = []
    for version in range(2, 2 + ROLLBACKS):
        promoted = link.execute(
            Review(proposal_id=trial, approve=True, force=True, actor="benchmark", reason="a drill")
        )
        _until(functools.partial(all_run, promoted.generation))
        time.sleep(2)
        started = time.monotonic()
        _until(functools.partial(all_run, client.rollback()))
        times.append(max(floor.loaded_at) - started)
        trial = begin_trial(version)
    print(f"  a rollback is loaded by all after a median of {np.median(times):.2f} s, and at worst {max(times):.2f} s")
    working.value = False
    time.sleep(10)
    print(f"  {finished.value} episodes ran, and the ledger has {len(link.episodes(10**6).episodes)}", flush=True)


def measure(robots: int) -> None:
    """Prints the figures for a fleet of this size. It forks, so ROS must not have been used in this process."""
    floor = _Floor(robots)
    with tempfile.TemporaryDirectory() as folder, LocalSystem(Path(folder)) as system:
        # The governor's side starts first. Robots look only for it, as they would for their one static peer.
        os.environ.update(udp_on_loopback(system.folder, peers=2), ROS_LOG_DIR=folder)
        job = build_composition({"name": "job", "task": "pick", "phases": [{"name": "reach", "skill": "reach"}]}, "")
        first = FirstVersion(skill="reach", content=constant_ecm(0, _WIDTH), label="0")
        submit(system.library, Adopt(skills=(first,), compositions=(job,)))
        # With no tolerance and no failures, the trial never ends by itself.
        system.start("governor", selector="naive", rollout="trial", trial_tau=0)
        system.start("version_server")
        _until(lambda: all("generation 1" in system.log(node) for node in system.processes))
        warm_up_plain()
        gc.freeze()
        fleet = [_FORKS.Process(target=_be_a_robot, args=(system, floor, number)) for number in range(robots)]
        try:
            for robot in fleet:
                time.sleep(0.5)
                robot.start()
            _measure(system, floor)
        finally:
            for robot in filter(_FORKS.Process.is_alive, fleet):
                robot.kill()


def main() -> None:
    for robots in map(int, sys.argv[1:] or (5, 50)):
        (run := _FORKS.Process(target=measure, args=(robots,))).start()
        run.join()
        if run.exitcode:
            sys.exit(1)


if __name__ == "__main__":
    main()
