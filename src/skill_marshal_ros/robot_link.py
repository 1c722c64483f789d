"""The scheduler's control loop: one episode at a time over `reset`, `observation` and `command`."""

from __future__ import annotations

import array
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import as_marshal_error
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.robot.rate_meter import RateMeter
from skill_marshal_core.tasks.spec import Task, load_task
from skill_marshal_ros import qos
from skill_marshal_ros.messages import detail, read_features
from skill_marshal_ros.parameters import SchedulerParameters
from skill_marshal_ros.runtime import LOG

ACHIEVED = {msg.Observation.ACHIEVED: True, msg.Observation.NOT_ACHIEVED: False}


def task_of(reset: Any) -> Task:
    """The task of a `ResetRobot` request."""
    return Task.model_validate_json(reset.task_json) if reset.task_json else load_task(reset.task)


def is_fault(hold: Any) -> bool:
    """Whether a hold command is for a fault, so that a real robot should stay still until a person clears it."""
    return detail(hold, "fault") is True


@dataclass
class _Run:
    """The episode in progress. `timeout` is the seconds of silence that the robot is allowed between two steps."""

    number: int
    episode: Episode
    meter: RateMeter
    heard_at: float
    timeout: float
    on_step: Callable[[Episode], None]
    on_end: Callable[[Episode, Ending], None]
    reset: Any = None
    last: Any = None
    real_time: bool = False
    warned: bool = False


class RobotLink:
    """Runs episodes on the robot: resets it, and answers each observation with a command.

    However an episode ends, the robot is told to hold still. The robot sets the pace, so its rate is measured,
    unless its reply to `reset` says that it is a simulation in lockstep.

    Attributes:
        rate: The control steps a second of the episode that ended last, or None.
        wrong_rate: How the latest rate that was measured differs from the task's. Empty if it fits.
    """

    def __init__(self, node: Node, parameters: SchedulerParameters) -> None:
        self._node, self._parameters = node, parameters
        self.rate: float | None = None
        self.wrong_rate = ""
        self._run: _Run | None = None
        self._last_hold: Any = None
        self._number = 0
        self._commands = node.create_publisher(msg.Command, "command", qos.CONTROL)
        self._reset = node.create_client(srv.ResetRobot, "reset")
        self._topic = node.create_subscription(
            msg.Observation, "observation", self._on_observation, qos.NEWEST
        ).topic_name

    def obstacle(self) -> str | None:
        """Why no episode can start, or None if one can."""
        return self._rivals() if self._reset.service_is_ready() else "no robot offers the reset service"

    def start(
        self, program: Program, seed: int, on_step: Callable[[Episode], None], on_end: Callable[[Episode, Ending], None]
    ) -> None:
        """Asks the robot to reset for an episode of `program`, and returns at once.

        `on_step` is called after each action is sent, and `on_end` once, however the episode ends.
        """
        # Taken from the clock, so that a restarted scheduler never answers its predecessor's episode.
        self._number = max(self._number + 1, time.time_ns() // 1_000_000)
        task, timeout = program.task, self._parameters.observation_timeout
        meter = RateMeter(task.rate)
        run = self._run = _Run(self._number, Episode(program), meter, time.monotonic(), timeout, on_step, on_end)
        request = srv.ResetRobot.Request(
            episode=run.number, task=task.name, task_json=task.model_dump_json(), seed=seed
        )
        run.reset = self._reset.call_async(request)
        run.reset.add_done_callback(lambda _: self._on_reset(run))

    def abort(self, cause: str, fault: bool = True) -> None:
        """Ends the running episode, if any. With `fault`, a real robot holds until a person clears it."""
        self._end(Ending("aborted", cause), fault=fault)

    def watch(self) -> None:
        """Aborts the episode of a robot that is silent, or that is not the only one."""
        if (run := self._run) is None:
            return
        if run.meter.is_settled:
            self._check_rate(run)
        silence = time.monotonic() - run.heard_at
        if rivals := self._rivals():
            self.abort(rivals)
        elif run.last is None and not run.reset.done():
            if silence > self._parameters.start_timeout:
                self.abort(f"the robot did not reset within {self._parameters.start_timeout:g} s")
        elif silence > (timeout := run.timeout if run.last else self._parameters.observation_timeout):
            self.abort(f"no observation came for {timeout:g} s")

    def _check_rate(self, run: _Run) -> None:
        """Warns once an episode."""
        if run.real_time and run.meter.rate is not None:
            self.wrong_rate = run.meter.complaint()
            if self.wrong_rate and not run.warned:
                run.warned = True
                LOG.warning("%s", self.wrong_rate)

    def _seconds(self) -> float:
        """The time that passes for the robot, which under `use_sim_time` is its simulator's."""
        clock = self._node.get_clock()
        return clock.now().nanoseconds / 1e9 if clock.ros_time_is_active else time.monotonic()

    def _rivals(self) -> str | None:
        if self._node.count_publishers(self._topic) < 2:
            return None
        names = sorted(each.node_name for each in self._node.get_publishers_info_by_topic(self._topic))
        return f"{self._topic} has more than one publisher: {', '.join(names)} (a killed one counts for about 20 s)"

    def _on_reset(self, run: _Run) -> None:
        if run is not self._run:
            return
        reply, run.heard_at = run.reset.result(), time.monotonic()
        run.real_time = detail(reply, "lockstep") is not True
        if reply.code:
            self.abort(f"the robot could not reset: {reply.message}")
        elif isinstance(asked := detail(reply, "observation_timeout"), int | float) and asked > 0:
            run.timeout = min(run.timeout, asked)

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
        run.meter.step(self._seconds())
        try:
            answer = run.episode.answer(read_features(observation), ACHIEVED.get(observation.goal))
        except Exception as error:
            answer = Ending("aborted", as_marshal_error(error).message)
        if isinstance(answer, Ending):
            self._end(answer, observation.step, fault=answer.outcome == "aborted")
            return
        run.last = self._command(run, observation.step, action=array.array("d", answer))
        run.heard_at = time.monotonic()
        run.on_step(run.episode)

    def _end(self, ending: Ending, step: int | None = None, *, fault: bool) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        step = (run.last.step if run.last else 0) if step is None else step
        cause, details = ending.cause or "the episode has ended", json.dumps({"fault": fault})
        self._last_hold = self._command(run, step, hold=True, cause=cause, details_json=details)
        if not run.reset.done():
            self._reset.remove_pending_request(run.reset)
        self._check_rate(run)
        self.rate = run.meter.rate if run.real_time else None
        run.on_end(run.episode, ending)

    def _command(self, run: _Run, step: int, **fields: Any) -> Any:
        command = msg.Command(stamp=self._node.get_clock().now().to_msg(), episode=run.number, step=step, **fields)
        self._commands.publish(command)
        return command
