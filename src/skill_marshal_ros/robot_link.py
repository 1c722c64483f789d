"""The scheduler's control loop: one episode at a time over `reset`, `observation` and `command`."""

from __future__ import annotations

import array
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import as_marshal_error
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_ros import qos
from skill_marshal_ros.messages import read_features
from skill_marshal_ros.parameters import SchedulerParameters

_ACHIEVED = {msg.Observation.ACHIEVED: True, msg.Observation.NOT_ACHIEVED: False}


@dataclass
class _Run:
    number: int
    episode: Episode
    deadline: float
    on_step: Callable[[Episode], None]
    on_end: Callable[[Episode, Ending], None]
    reset: Any = None
    last: Any = None


class RobotLink:
    """However an episode ends, the robot is told to hold."""

    def __init__(self, node: Node, parameters: SchedulerParameters) -> None:
        self._node, self._parameters = node, parameters
        self._run: _Run | None = None
        self._last_hold: Any = None
        self._number = 0
        self._commands = node.create_publisher(msg.Command, "command", qos.CONTROL)
        self._reset = node.create_client(srv.ResetRobot, "reset")
        node.create_subscription(msg.Observation, "observation", self._on_observation, qos.NEWEST)

    @property
    def is_connected(self) -> bool:
        return bool(self._reset.service_is_ready())

    def start(
        self, program: Program, seed: int, on_step: Callable[[Episode], None], on_end: Callable[[Episode, Ending], None]
    ) -> None:
        # Taken from the clock, so that a restarted scheduler never answers its predecessor's episode.
        self._number = max(self._number + 1, time.time_ns() // 1_000_000)
        deadline = time.monotonic() + self._parameters.start_timeout
        run = self._run = _Run(self._number, Episode(program), deadline, on_step, on_end)
        task = program.task
        request = srv.ResetRobot.Request(
            episode=run.number, task=task.name, task_json=task.model_dump_json(), seed=seed
        )
        run.reset = self._reset.call_async(request)
        run.reset.add_done_callback(lambda _: self._on_reset(run))

    def abort(self, cause: str) -> None:
        self._end(Ending("aborted", cause))

    def check_deadline(self) -> None:
        run = self._run
        if run is not None and time.monotonic() > run.deadline:
            if run.last is None and not run.reset.done():
                self.abort(f"the robot did not reset within {self._parameters.start_timeout:g} s")
            else:
                self.abort(f"no observation came for {self._parameters.observation_timeout:g} s")

    def _on_reset(self, run: _Run) -> None:
        if run is not self._run:
            return
        if run.reset.result().code:
            self.abort(f"the robot could not reset: {run.reset.result().message}")
        elif run.last is None:
            run.deadline = time.monotonic() + self._parameters.observation_timeout

    def _on_observation(self, observation: Any) -> None:
        run = self._run
        if run is None or observation.episode != run.number:
            # A robot that still reports an episode which has ended may have missed its hold.
            if self._last_hold is not None and observation.episode == self._last_hold.episode:
                self._commands.publish(self._last_hold)
            return
        if observation.fault:
            self.abort(f"the robot reports a fault: {observation.fault}")
            return
        if run.last is not None and observation.step <= run.last.step:
            if observation.step == run.last.step:
                self._commands.publish(run.last)
            return
        try:
            answer = run.episode.answer(read_features(observation), _ACHIEVED.get(observation.goal))
        except Exception as error:
            answer = Ending("aborted", as_marshal_error(error).message)
        if isinstance(answer, Ending):
            self._end(answer, observation.step)
            return
        run.last = self._command(run, observation.step, action=array.array("d", answer))
        run.deadline = time.monotonic() + self._parameters.observation_timeout
        run.on_step(run.episode)

    def _end(self, ending: Ending, step: int | None = None) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        step = (run.last.step if run.last else 0) if step is None else step
        self._last_hold = self._command(run, step, hold=True, cause=ending.cause or "the episode has ended")
        if not run.reset.done():
            self._reset.remove_pending_request(run.reset)
        run.on_end(run.episode, ending)

    def _command(self, run: _Run, step: int, **fields: Any) -> Any:
        command = msg.Command(stamp=self._node.get_clock().now().to_msg(), episode=run.number, step=step, **fields)
        self._commands.publish(command)
        return command
