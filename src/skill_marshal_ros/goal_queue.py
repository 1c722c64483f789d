"""The scheduler's `execute` action: goals wait their turn, and each runs as one episode of one release."""

from __future__ import annotations

import gc
import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rclpy.node import Node
from rclpy.task import Future
from skill_marshal import action

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.robot.deployment import Deployment
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.robot.single_skill import SkillRequest, single_skill
from skill_marshal_core.schema import validate
from skill_marshal_ros.episode_log import EpisodeLog
from skill_marshal_ros.episode_reporter import EpisodeReporter
from skill_marshal_ros.release_loader import ReleaseLoader
from skill_marshal_ros.robot_link import RobotLink
from skill_marshal_ros.runtime import LOG, every, fail, refuse_options, serve_action
from skill_marshal_ros.trial_runner import Choice, TrialRunner

Execute = action.ExecuteComposition

_BUSY_SECONDS, _IDLE_SECONDS = 0.02, 1.0


@dataclass(eq=False)
class _Goal:
    """A goal that waits or runs. `deployment` is set when its episode starts, and kept to its end."""

    handle: Any
    done: Future
    waiting_since: float = field(default_factory=time.monotonic)
    deployment: Deployment | None = None


class GoalQueue:
    """Serves the `execute` action, and runs its goals one at a time in the order that they came.

    A goal that cannot start waits for `patience` seconds. `ticked` is called whenever `state` may have changed.

    Attributes:
        active: Whether goals may start.
        fault: Why the last episode was aborted, unless that was a cancel.
        wake: Has it look for news at once, from any thread. While it is idle it looks only once a second.
    """

    def __init__(
        self,
        node: Node,
        robot: RobotLink,
        loader: ReleaseLoader,
        reporter: EpisodeReporter,
        patience: float,
        ticked: Callable[[], None],
        log: EpisodeLog | None = None,
        trials: TrialRunner | None = None,
    ) -> None:
        self._log, self._trials = log or EpisodeLog(Path(), 0), trials
        self.active, self.fault = False, ""
        self._node, self._robot, self._loader, self._reporter = node, robot, loader, reporter
        self._patience, self._ticked = patience, ticked
        self._queue: deque[_Goal] = deque()
        self._running: _Goal | None = None
        self._freed_for: object = None
        self._action = serve_action(node, Execute, "~/execute", self._execute, result_timeout=60)
        self._timer = every(node, _IDLE_SECONDS, self._tick)
        self.wake = loader.changed = node.create_guard_condition(self._tick).trigger
        if trials:
            trials.link.answered = self._tick

    @property
    def state(self) -> str:
        return "running" if self._running else "idle" if self.active else "inactive"

    @property
    def waiting(self) -> int:
        return len(self._queue)

    async def _execute(self, handle: Any) -> Any:
        goal = _Goal(handle, Future(executor=self._node.executor))
        self._queue.append(goal)
        self._tick()
        result = await goal.done
        if result.outcome != "aborted":
            handle.succeed()
        elif handle.is_cancel_requested:
            result.code = int(Code.CANCELLED)
            handle.canceled()
        else:
            handle.abort()
        return result

    def _tick(self) -> None:
        for goal in [goal for goal in self._queue if goal.handle.is_cancel_requested]:
            self._refuse(goal, MarshalError(Code.CANCELLED, "the goal was cancelled"))
        if (running := self._running) is not None and running.deployment is not None:
            if running.handle.is_cancel_requested:
                self._robot.abort("the goal was cancelled", fault=False, blame="outside")
            elif self._loader.is_revoked(running.deployment):
                self._robot.abort(
                    f"generation {running.deployment.release.generation} was rolled back", blame="outside"
                )
            self._robot.watch()
        if self._trials:
            self._trials.follow()
        if self._running is None:
            self._free_replaced()
        if self._running is None and self._queue:
            try:
                self._start(self._queue[0])
            except MarshalError as error:
                self._refuse(self._queue[0], error)
        period = round(1e9 * (_BUSY_SECONDS if self._running or self._queue else _IDLE_SECONDS))
        if period != self._timer.timer_period_ns:
            self._timer.timer_period_ns = period
            self._timer.reset()
        self._ticked()

    def _free_replaced(self) -> None:
        """Ends the processes of a replaced release, which reference cycles may hold. Call it between episodes."""
        deployment = self._loader.deployment
        if (in_use := deployment and (deployment.release, self._trials and self._trials.ready)) != self._freed_for:
            self._freed_for = in_use
            gc.collect()

    def _start(self, goal: _Goal) -> None:
        """Starts the goal's episode, leaves it to wait, or raises."""
        request, deployment = goal.handle.request, self._loader.deployment
        refuse_options(request, SkillRequest.model_fields)
        options = {option.key: option.value for option in request.options}
        part = validate(SkillRequest, options, "the goal's options", Code.BAD_PARAMETER) if options else None
        if not self.active:
            raise MarshalError(Code.WRONG_STATE, "the scheduler is not active")
        loader = self._loader
        if self._trials and self._trials.link.is_catching_up():
            return
        if deployment is None:
            self._wait(
                goal, loader.error or loader.progress or loader.no_server or "no release has come from version_server"
            )
        elif cause := loader.why_rolled_back(deployment, request.composition):
            self._wait(goal, cause)
        elif request.composition not in deployment.programs:
            causes = unknown("composition", request.composition, deployment.programs), self._loader.error
            raise MarshalError(Code.UNKNOWN_COMPOSITION, "; ".join(filter(None, causes)))
        elif obstacle := self._robot.obstacle():
            self._wait(goal, obstacle)
        elif part or not self._trials:
            self._run(goal, Choice(deployment), part)
        elif choice := self._trials.choose(request.composition, deployment):
            self._run(goal, choice, None)

    def _run(self, goal: _Goal, choice: Choice, part: SkillRequest | None) -> None:
        request, deployment = goal.handle.request, choice.deployment
        program = deployment.programs[request.composition]
        program = single_skill(program, part) if part else program
        self._robot.calls.check(program.composition)
        self._running, goal.deployment = self._queue.popleft(), deployment
        self._log.begin(deployment.release, program)
        self._robot.start(
            program,
            request.seed,
            lambda episode: self._on_step(goal, deployment, episode),
            lambda episode, ending: self._on_end(goal, choice, episode, ending),
            part,
        )

    def _wait(self, goal: _Goal, obstacle: str) -> None:
        if time.monotonic() - goal.waiting_since > self._patience:
            raise MarshalError(Code.UNAVAILABLE, obstacle)

    def _refuse(self, goal: _Goal, error: MarshalError) -> None:
        self._queue.remove(goal)
        goal.done.set_result(fail(Execute.Result(outcome="aborted"), error))

    def _on_step(self, goal: _Goal, deployment: Deployment, episode: Episode) -> None:
        self._log.add(episode)
        if episode.answered and episode.answered.entered:
            feedback = Execute.Feedback(phase=episode.phase.name, skill=episode.phase.skill, step=episode.steps - 1)
            feedback.generation = deployment.release.generation
            goal.handle.publish_feedback(feedback)

    def _on_end(self, goal: _Goal, choice: Choice, episode: Episode, ending: Ending) -> None:
        self._running, goal.deployment, release = None, None, choice.deployment.release
        composition, phase = goal.handle.request.composition, "" if ending.outcome == "success" else episode.phase.name
        record = EpisodeRecord(
            generation=release.generation,
            release_id=release.decision_id,
            composition=composition,
            outcome=ending.outcome,
            steps=episode.steps,
            cause=ending.cause,
            rate=self._robot.rate,
            phase=phase,
            **(self._trials.end(choice, composition, self._robot.blame) if self._trials else {}),
        )
        result = Execute.Result(
            success=ending.outcome == "success",
            generation=release.generation,
            outcome=ending.outcome,
            steps=episode.steps,
            message=ending.cause,
            details_json=json.dumps(
                {"rate": self._robot.rate, "phase": phase, "episode": record.id, "trial": record.trial}
            ),
        )
        if ending.outcome == "aborted":
            LOG.warning("an episode was aborted: %s", ending.cause)
            result.code = int(Code.ABORTED)
        self.fault = ending.cause if result.code and not goal.handle.is_cancel_requested else ""
        if self.fault:
            # Whoever queued these did not know of the fault, so they must not move the robot after it.
            for waiting in list(self._queue):
                self._refuse(waiting, MarshalError(Code.ABORTED, f"the episode before it was aborted: {ending.cause}"))
        for waiting in self._queue:
            waiting.waiting_since = time.monotonic()
        self._log.end(episode, record)
        if not goal.handle.request.options:  # One skill's outcome is not its composition's.
            self._reporter.report(record)
        goal.done.set_result(result)
