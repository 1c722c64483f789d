"""The `sim_robot` node, which takes a real robot's place with a simulated one."""

from __future__ import annotations

import array
import json
import secrets
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.sim.rollout import CameraWorld, Frame, World
from skill_marshal_core.sim.simulators import reference_world
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.tasks.noise import EpisodeNoise
from skill_marshal_core.tasks.spec import Task
from skill_marshal_ros import qos
from skill_marshal_ros.diagnostics import Diagnostics, Health
from skill_marshal_ros.goal_loop import GoalLoop
from skill_marshal_ros.observations import ObservationSender
from skill_marshal_ros.parameters import SimRobotParameters, check_given, declare
from skill_marshal_ros.robot_link import is_hand_over, resumes, task_of
from skill_marshal_ros.runtime import every, run_node, serve

_REPEAT_SECONDS = 0.25


@dataclass
class _Run:
    """The episode in progress. With `real_time`, `action` is what the next step will apply, once a command has come.

    Attributes:
        step: The number of the last observation.
        limit: The `clock` at which an episode that has had no hold is a fault.
        clock: The control steps that the world has taken, which a hand-over does not add to.
        handed_over: A call has the robot, whose world stands still. An empty `action` then stands for an answer.
    """

    number: int
    task: Task
    seed: int
    world: World
    noise: EpisodeNoise
    frame: Frame
    clock: int = 0
    step: int = 0
    limit: int = 0
    handed_over: bool = False
    ended: bool = False
    action: np.ndarray | None = None


class SimRobot(Node):
    """Simulates a robot in stock robosuite or in Gymnasium, with its task's noise and delay.

    Without `real_time` it takes one step for each command, and an episode then equals the `stock` probe's.

    Publishes:
        observation (Observation), observation/<feature> (Image) for each camera of the task, /diagnostics
    Subscribes:
        command (Command)
    Services:
        reset
    Calls:
        scheduler/execute, with `loop`, for which it also follows scheduler/status
    Parameters:
        The fields of `SimRobotParameters`.
    """

    def __init__(self) -> None:
        super().__init__("sim_robot")
        route_warnings_to_log()
        check_given(self, SimRobotParameters)
        self._given = declare(self, SimRobotParameters)
        self._next_seed = self._given.first_seed
        self._worlds: dict[str, World] = {}
        self._run: _Run | None = None
        self._held: _Run | None = None
        self._last_fault = ""
        self._observations = ObservationSender(self)
        self.create_subscription(msg.Command, "command", self._on_command, qos.CONTROL)
        serve(self, srv.ResetRobot, "reset", self._reset, ("resume",))
        self._timer = every(self, _REPEAT_SECONDS, self._on_timer)
        Diagnostics(self, self._health)
        if self._given.loop not in ("", "none"):
            self._loop = GoalLoop(self, self._given.loop)

    def _reset(self, request: Any, response: Any) -> None:
        response.details_json = json.dumps({"lockstep": not self._given.real_time})
        held, self._held, self._run, self._last_fault = self._held, None, None, ""
        task, factors = task_of(request), self._given.model_dump(include={"joint_damping", "joint_friction"})
        if set(factors.values()) != {1}:
            task = task.changed(dynamics=task.dynamics.scaled(**factors))
        self._observations.offer(task.images)
        if resumes(request) and held and held.task == task:
            run = replace(held, number=request.episode, action=None, handed_over=False)
        else:
            run = self._begin(request.episode, task, self._pick_seed(request.seed))
        run.limit = run.clock + 2 * task.horizon
        self._pace(run)
        self._observe(run, 0)
        self._run = run

    def _pace(self, run: _Run) -> None:
        ticks = self._given.real_time or run.handed_over
        self._timer.timer_period_ns = round(1e9 * (1 / run.task.rate if ticks else _REPEAT_SECONDS))

    def _begin(self, number: int, task: Task, seed: int) -> _Run:
        seeds = np.array([seed])
        if (world := self._worlds.get(task.id)) is None:
            world = self._worlds[task.id] = reference_world(task)
            # robosuite compiles in its first step, for longer than the scheduler waits for an observation.
            world.reset(seeds)
            world.step(np.zeros((1, task.action_size)), np.ones(1, bool))
        frame = world.reset(seeds)
        return _Run(number, task, seed, world, EpisodeNoise(task, seeds, frame.features), frame)

    def _pick_seed(self, asked: int) -> int:
        if asked >= 0:
            return asked
        if self._given.first_seed < 0:
            return secrets.randbits(48)
        self._next_seed += 1
        return self._next_seed - 1

    def _on_command(self, command: Any) -> None:
        run = self._run
        if run is None or command.episode != run.number:
            return
        if run.handed_over != is_hand_over(command) and (command.step == run.step or self._given.real_time):
            run.handed_over, run.action = not run.handed_over, None
            self._pace(run)
        if command.hold:
            self._run, self._held = None, run
        elif is_hand_over(command):
            run.action = np.zeros(0) if command.step == run.step else run.action
        elif len(command.action) != run.task.action_size or not np.isfinite(command.action).all():
            self._fault(run, f"a command needs {run.task.action_size} finite actions")
        elif self._given.real_time:
            run.action = np.array(command.action)
        elif command.step == run.step and not run.ended:
            self._step(run, np.array(command.action))

    def _on_timer(self) -> None:
        run = self._run
        if run is None:
            return
        # Zeros keep a robot still only if actions are steps. An image's topic may still be connecting at step 0.
        relative = run.task.controller.unit_actions
        waiting = run.action is None and (run.task.images or not relative)
        if run.handed_over and run.action is not None:
            run.action = None
            self._observe(run, run.step + 1)
        elif not self._given.real_time or run.ended or waiting or run.handed_over:
            # Otherwise one lost message would stall both sides.
            self._observations.repeat()
            self._timer.reset()
        elif run.clock >= run.limit:
            self._fault(run, "the episode has run to twice its horizon")
        else:
            actions = np.zeros(run.task.action_size) if run.action is None else run.action
            # With no fresh command the arms and the grip stay where they are.
            run.action = np.zeros_like(actions) if relative else actions
            self._step(run, actions)

    def _step(self, run: _Run, actions: np.ndarray) -> None:
        try:
            run.frame = run.world.step(run.noise.deliver(actions[None], run.clock), np.ones(1, bool))
            run.clock += 1
            self._observe(run, run.step + 1)
        except MarshalError as error:
            self._fault(run, error.message)

    def _observe(self, run: _Run, step: int) -> None:
        run.step, run.ended = step, bool(np.any(getattr(run.world, "ended", False)))
        self._observations.send(
            {name: cast(CameraWorld, run.world).images(name, np.zeros(1, int))[0] for name in run.task.images},
            episode=run.number,
            step=step,
            names=list(run.task.features),
            sizes=array.array("I", run.task.features.values()),
            values=array.array("d", run.noise.observe(run.frame.features, run.clock)[0]),
            goal=msg.Observation.ACHIEVED if run.frame.success[0] else msg.Observation.NOT_ACHIEVED,
            details_json=json.dumps({"seed": run.seed, "ended": run.ended, "handed_over": run.handed_over}),
        )
        if step == 0 or not self._given.real_time:
            self._timer.reset()

    def _fault(self, run: _Run, cause: str) -> None:
        self._run, self._last_fault = None, cause
        self._observations.send({}, episode=run.number, step=run.step, fault=cause)

    def _health(self) -> Health:
        if self._run is not None:
            return Health("ok", "running", {"task": self._run.task.name, "step": self._run.step})
        return Health("error", self._last_fault) if self._last_fault else Health("ok", "holding")


def main() -> None:
    run_node(SimRobot)


if __name__ == "__main__":
    main()
