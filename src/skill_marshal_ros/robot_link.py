"""The scheduler's control loop: one episode at a time over `reset`, `observation` and `command`."""

from __future__ import annotations

import array
import functools
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.phase import Call
from skill_marshal_core.errors import MarshalError, as_marshal_error
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.robot.rate_meter import RateMeter
from skill_marshal_core.robot.single_skill import SkillRequest
from skill_marshal_core.tasks.spec import Task, load_task
from skill_marshal_ros import qos
from skill_marshal_ros.background import Lane
from skill_marshal_ros.calls import Attempt, Calls
from skill_marshal_ros.messages import detail, read_features
from skill_marshal_ros.observations import ImageMatcher, Sight, nanoseconds
from skill_marshal_ros.parameters import SchedulerParameters
from skill_marshal_ros.runtime import LOG

ACHIEVED = {msg.Observation.ACHIEVED: True, msg.Observation.NOT_ACHIEVED: False}

Blame = Literal["policy", "outside", "unstarted"]
"""Why an episode was aborted: the policy may have caused it, it cannot have, or the robot never began the episode."""

_THREADS = 4
"""An episode needs one. The others serve while the policies of aborted episodes are still blocked."""


def task_of(reset: Any) -> Task:
    """The task of a `ResetRobot` request."""
    return Task.model_validate_json(reset.task_json) if reset.task_json else load_task(reset.task)


def is_fault(hold: Any) -> bool:
    """Whether a hold command is for a fault, so that a real robot should stay still until a person clears it."""
    return detail(hold, "fault") is True


def is_hand_over(command: Any) -> bool:
    """Whether a command has no action, since a call is to have the robot's command topics."""
    return not command.action and detail(command, "hand_over") is True


def resumes(reset: Any) -> bool:
    """Whether a `ResetRobot` request asks the robot to go on as it stands."""
    return any((each.key, each.value) == ("resume", "true") for each in reset.options)


def _task_to_send(program: Program) -> Task:
    """The program's task with only the cameras that its skills read, so that the robot makes no other images.

    One skill gets the task of its whole composition, so that the next can go on in the same scene.
    """
    task, read = program.task, (program.loaded or program).images_read
    cameras = {name: camera for name, camera in task.cameras.items() if f"{name}_image" in read}
    images = {name: camera for name, camera in task.image_features.items() if name in read or not task.features}
    return task.model_copy(update={"cameras": cameras, "image_features": images})


def _answer(episode: Episode, sight: Sight) -> np.ndarray | Call | Ending:
    observation = sight.observation
    ended = detail(observation, "ended") is True
    return episode.answer(read_features(observation), ACHIEVED.get(observation.goal), sight.images, ended)


def _in_plain_words(refusal: str) -> str:
    """A robot's refusal to reset. An earlier version of our nodes gives pydantic's report of a key that it lacks."""
    if found := re.search(r"validation error.*\n.*unknown key ('\w+')", refusal):
        return f"its node is too old to know a task's key {found[1]}; update skill_marshal there, or roll back"
    return refusal


def _stated_seconds(reply: Any, key: str) -> float | None:
    return seconds if isinstance(seconds := detail(reply, key), int | float) and seconds > 0 else None


@dataclass
class _Run:
    """The episode in progress.

    Attributes:
        since: When the present wait began: for the robot, or while `busy` for the policy.
        timeout: The seconds of silence that the robot is allowed between two steps.
        reset: The future of the robot's reply, once the skills have been verified and it has been asked.
        sight: The latest observation that the policy was given.
        last: The latest command.
        part: The request, if it is for one skill.
        attempt: The latest call.
    """

    number: int
    program: Program
    episode: Episode
    meter: RateMeter
    since: float
    timeout: float
    on_step: Callable[[Episode], None]
    on_end: Callable[[Episode, Ending], None]
    part: SkillRequest | None = None
    attempt: Attempt | None = None
    busy: bool = False
    reset: Any = None
    sight: Sight | None = None
    last: Any = None
    real_time: bool = False
    warned: bool = False


class RobotLink:
    """Runs episodes on the robot: verifies the skills, resets the robot, and answers each observation with a command.

    However an episode ends, the robot is told to hold still. A policy that might block runs on another thread, so
    that it cannot delay that. The robot sets the pace, so its rate is measured, unless its reply to `reset` says that
    it is a simulation in lockstep.

    Attributes:
        rate: The control steps a second of the episode that ended last, or None.
        blame: Why that one was aborted, or None if it was not.
        wrong_rate: How the latest rate that was measured differs from the task's. Empty if it fits.
        deadline: The seconds that the robot allows for an answer, if its latest reply to `reset` said so.
        missed_deadlines: How many observations were passed over, or answered later than that, or than half a period
            if it did not say. An episode's first is not timed, nor any in lockstep or on simulated time.
        slowest_answer: The most seconds from an observation's stamp to its answer, in the latest episode.
    """

    def __init__(self, node: Node, parameters: SchedulerParameters) -> None:
        self._node, self._parameters = node, parameters
        self.calls = Calls(node, parameters.calls, parameters.stand_ins)
        self.rate: float | None = None
        self.blame: Blame | None = None
        self.wrong_rate = ""
        self.deadline: float | None = None
        self.missed_deadlines, self.slowest_answer = 0, 0.0
        self._run: _Run | None = None
        self._last_hold: Any = None
        self._number = 0
        self._lane, self._matcher = Lane(node, _THREADS), ImageMatcher(node, self._answer_next)
        self._commands = node.create_publisher(msg.Command, "command", qos.CONTROL)
        self._reset = node.create_client(srv.ResetRobot, "reset")
        self._topic = node.create_subscription(
            msg.Observation, "observation", self._on_observation, qos.NEWEST
        ).topic_name

    def obstacle(self) -> str | None:
        """Why no episode can start, or None if one can."""
        if not self._reset.service_is_ready():
            return "no robot offers the reset service"
        return self._rivals() or self.calls.obstacle()

    def start(
        self,
        program: Program,
        seed: int,
        on_step: Callable[[Episode], None],
        on_end: Callable[[Episode, Ending], None],
        part: SkillRequest | None = None,
    ) -> None:
        """Begins an episode of `program`, and returns at once. A `seed` below 0 leaves the choice to the robot.

        `on_step` is called after each action is sent, and `on_end` once, however the episode ends. With `part`, the
        program is that of `single_skill`.
        """
        # Taken from the clock, so that a restarted scheduler never answers its predecessor's episode.
        self._number = max(self._number + 1, time.time_ns() // 1_000_000)
        episode, meter = self._episode(program, seed if seed >= 0 else self._number, part), RateMeter(program.task.rate)
        timeout, self.slowest_answer = self._parameters.observation_timeout, 0.0
        run = self._run = _Run(self._number, program, episode, meter, time.monotonic(), timeout, on_step, on_end, part)
        self._work(run, program.verify, lambda _: self._ask_to_reset(run, seed))

    def _episode(self, program: Program, seed: int, part: SkillRequest | None) -> Episode:
        return Episode(program, seed, self.calls.names, part is not None)

    def abort(self, cause: str, fault: bool = True, blame: Blame = "policy") -> None:
        """Ends the running episode, if any. With `fault`, a real robot holds until a person clears it."""
        self._end(Ending("aborted", cause), fault=fault, blame=blame)

    def watch(self) -> None:
        """Aborts the episode if the robot or the policy is silent, or the robot is not the only one."""
        if (run := self._run) is None:
            return
        if run.meter.is_settled:
            self._check_rate(run)
        given, waited = self._parameters, time.monotonic() - run.since
        timeout = run.timeout if run.last else given.observation_timeout
        if rivals := self._rivals():
            self.abort(rivals, blame="outside")
        elif run.attempt and run.attempt.is_overdue:
            self.abort(f"the call of '{run.attempt.call.name}' did not end within {run.attempt.call.timeout:g} s")
        elif run.reset is None:
            if waited > given.start_timeout:
                self.abort(f"the skills were not verified within {given.start_timeout:g} s")
        elif run.busy:
            if waited > (limit := min(timeout, given.policy_timeout) if self._is_pressed(run) else timeout):
                self.abort(f"the policy gave no action for {limit:g} s")
        elif run.last is None and not run.reset.done():
            if waited > given.start_timeout:
                self.abort(f"the robot did not reset within {given.start_timeout:g} s", blame="unstarted")
        elif waited > timeout:
            self.abort(self._matcher.missing() or f"no observation came for {timeout:g} s")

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

    def _is_pressed(self, run: _Run) -> bool:
        """Whether the robot moves on by the wall clock while it waits for an answer."""
        return run.real_time and run.last is not None and not self._node.get_clock().ros_time_is_active

    def _patience(self, run: _Run) -> float:
        """The seconds for which a step may wait for a plan that is due."""
        if self._is_pressed(run):
            return max(self.deadline or 0, 1 / run.program.task.rate)
        return self._parameters.observation_timeout

    def _rivals(self) -> str | None:
        if self._node.count_publishers(self._topic) < 2:
            return None
        names = sorted(each.node_name for each in self._node.get_publishers_info_by_topic(self._topic))
        return f"{self._topic} has more than one publisher: {', '.join(names)} (a killed one counts for about 20 s)"

    def _work(self, run: _Run, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Does a program's `work`, and calls `then` with its result if the episode still runs. An error aborts it."""

        def finish(result: Callable[[], Any]) -> None:
            if run is self._run:
                run.busy, run.since = False, time.monotonic()
                try:
                    then(result())
                except Exception as error:
                    self.abort(as_marshal_error(error).message)

        run.busy, run.since = True, time.monotonic()
        if run.program.planners:
            self._lane.run(work).add_done_callback(lambda future: finish(future.result))
        else:
            # Plain networks take microseconds, which is less than a change of thread.
            finish(work)

    def _ask_to_reset(self, run: _Run, seed: int) -> None:
        self._matcher.expect(run.program.images_read)
        task = _task_to_send(run.program)
        request = srv.ResetRobot.Request(
            episode=run.number, task=task.name, task_json=task.model_dump_json(), seed=seed
        )
        if run.part and not run.part.restart and seed < 0:
            request.options = [msg.KeyValue(key="resume", value="true")]
        run.reset = self._reset.call_async(request)
        run.reset.add_done_callback(lambda _: self._on_reset(run))

    def _on_reset(self, run: _Run) -> None:
        if run is not self._run:
            return
        reply, run.since = run.reset.result(), time.monotonic()
        run.real_time = detail(reply, "lockstep") is not True
        if reply.code:
            self.abort(
                f"the robot could not reset: {_in_plain_words(reply.message)}",
                blame="unstarted" if run.last is None else "policy",
            )
        else:
            self.deadline = _stated_seconds(reply, "deadline")
            run.timeout = min(run.timeout, _stated_seconds(reply, "observation_timeout") or run.timeout)

    def _on_observation(self, observation: Any) -> None:
        run = self._run
        if run is None or observation.episode != run.number:
            # A robot that still reports an episode which has ended may have missed its hold.
            if self._last_hold is not None and observation.episode == self._last_hold.episode:
                self._commands.publish(self._last_hold)
        elif observation.fault:
            waiting = "the policy had not answered" if run.busy else self._matcher.missing()
            self.abort("; ".join(filter(None, [f"the robot reports a fault: {observation.fault}", waiting])))
        elif run.last is not None and observation.step == run.last.step:
            self._commands.publish(run.last)
        else:
            self._answer_next(observation)

    def _answer_next(self, news: Any = None) -> None:
        """Answers the newest observation that has its images, unless the policy is busy. `news` has just come."""
        if (run := self._run) is None:
            return
        try:
            if news is not None:
                self._matcher.put(news)
            sight = None if run.busy else self._matcher.take()
        except MarshalError as error:
            self.abort(error.message)
            return
        if sight is None:
            return
        if run.last is None and isinstance(seed := detail(sight.observation, "seed"), int) and 0 <= seed < 2**63:
            run.episode = self._episode(run.program, seed, run.part)
        run.meter.step(self._seconds())
        run.sight, run.episode.background.patience = sight, self._patience(run)
        self._work(run, functools.partial(_answer, run.episode, sight), functools.partial(self._send, run))

    def _send(self, run: _Run, answer: np.ndarray | Call | Ending) -> None:
        if isinstance(answer, Ending):
            self._end(answer, fault=answer.outcome == "aborted")
            return
        self._time_answer(run)
        if isinstance(answer, Call):
            run.last = self._command(run, details_json=json.dumps({"hand_over": True}))
            self._carry_on(run, answer)
        else:
            run.last = self._command(run, action=array.array("d", answer))
        run.on_step(run.episode)
        self._answer_next()

    def _carry_on(self, run: _Run, call: Call) -> None:
        """Sends a phase's call once the robot has let go of its command topics, and tells the episode of its end."""
        assert run.sight and run.episode.answered
        if run.attempt is None or run.episode.answered.entered:
            run.attempt = self.calls.prepare(call)
        if detail(run.sight.observation, "handed_over") is True:
            run.attempt.send()
        if run.attempt.error is not None:
            run.episode.end_call(run.attempt.error)

    def _time_answer(self, run: _Run) -> None:
        """Goes by the observation's stamp, so that the time for which it lay unread counts."""
        if run.sight is None or not self._is_pressed(run):
            return
        observation = run.sight.observation
        stamp = nanoseconds(observation.stamp)
        seconds = (self._node.get_clock().now().nanoseconds - stamp) / 1e9 if stamp else 0.0
        self.slowest_answer = max(self.slowest_answer, seconds)
        self.missed_deadlines += seconds > (self.deadline or 0.5 / run.program.task.rate)
        self.missed_deadlines += observation.step - run.last.step - 1 if run.last.step else 0

    def _end(self, ending: Ending, *, fault: bool, blame: Blame = "policy") -> None:
        run, self._run = self._run, None
        if run is None:
            return
        cause, details = ending.cause or "the episode has ended", json.dumps({"fault": fault})
        self._last_hold = self._command(run, hold=True, cause=cause, details_json=details)
        if run.attempt:
            run.attempt.cancel()
        if run.busy:
            self._time_answer(run)
        if run.reset is not None and not run.reset.done():
            self._reset.remove_pending_request(run.reset)
        self._matcher.expect(())
        self._check_rate(run)
        self.rate = run.meter.rate if run.real_time else None
        self.blame = blame if ending.outcome == "aborted" else None
        run.on_end(run.episode, ending)

    def _command(self, run: _Run, **fields: Any) -> Any:
        step = run.sight.observation.step if run.sight else 0
        command = msg.Command(stamp=self._node.get_clock().now().to_msg(), episode=run.number, step=step, **fields)
        self._commands.publish(command)
        return command
