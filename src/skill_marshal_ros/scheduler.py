"""The `scheduler` node."""

from __future__ import annotations

import gc
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.task import Future
from skill_marshal import action, msg

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import data_folder
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.robot.cache import Deployment, Outbox, ReleaseCache
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.schema import digest_of
from skill_marshal_ros import qos
from skill_marshal_ros.diagnostics import Diagnostics, Health
from skill_marshal_ros.episode_reporter import EpisodeReporter
from skill_marshal_ros.parameters import LibraryParameters, SchedulerParameters, declare
from skill_marshal_ros.release_loader import ReleaseLoader
from skill_marshal_ros.robot_link import RobotLink
from skill_marshal_ros.runtime import LOG, every, fail, refuse_options, run_node

Execute = action.ExecuteComposition


@dataclass(eq=False)
class _Goal:
    """`deployment` is set when its episode starts, and kept to its end."""

    handle: Any
    done: Future
    waiting_since: float = field(default_factory=time.monotonic)
    deployment: Deployment | None = None
    phase: str = ""


class Scheduler(LifecycleNode):
    """Runs the release's compositions on the robot. Only a goal starts motion.

    Publishes:
        command (Command), ~/status (SchedulerStatus), ~/episodes (Episode), /diagnostics
    Subscribes:
        observation (Observation), version_server/release (Release)
    Actions:
        ~/execute
    Calls:
        reset, version_server/get_file, governor/record_episode
    Parameters:
        The fields of `SchedulerParameters`. `library` only names the default cache, and is never opened.
    """

    def __init__(self) -> None:
        super().__init__("scheduler")
        self._given = declare(self, SchedulerParameters)
        library = library_folder(declare(self, LibraryParameters).library).absolute()
        default = data_folder() / "robot" / digest_of([self.get_namespace(), str(library)])[:12]
        folder = Path(self._given.cache).expanduser() if self._given.cache else default
        self._active = False
        self._queue: deque[_Goal] = deque()
        self._running: _Goal | None = None
        self._status = msg.SchedulerStatus()
        self._fault = ""
        self._statuses = self.create_publisher(msg.SchedulerStatus, "~/status", qos.LATCHED)
        self._robot = RobotLink(self, self._given)
        self._reporter = EpisodeReporter(self, Outbox(folder))
        self._loader = ReleaseLoader(self, ReleaseCache(folder), self._given.boot_wait)
        self._action = ActionServer(
            self,
            Execute,
            "~/execute",
            self._execute,
            callback_group=ReentrantCallbackGroup(),
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            goal_service_qos_profile=qos.REQUESTS,
            result_service_qos_profile=qos.REQUESTS,
            result_timeout=60,
        )
        Diagnostics(self, self._health)
        every(self, 0.02, self._tick)
        if self._given.autostart:
            self.trigger_configure()
            self.trigger_activate()

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        self._active = True
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        self._active = False
        self._robot.abort("the scheduler was deactivated")
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_deactivate

    def destroy_node(self) -> None:
        self._robot.abort("the scheduler is shutting down")
        self._loader.close()
        super().destroy_node()

    async def _execute(self, handle: Any) -> Any:
        goal = _Goal(handle, Future(executor=self.executor))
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
                self._robot.abort("the goal was cancelled", fault=False)
            elif self._loader.is_revoked(running.deployment):
                self._robot.abort(f"generation {running.deployment.release.generation} was rolled back")
            self._robot.watch()
        if self._running is None and self._queue:
            try:
                self._start(self._queue[0])
            except MarshalError as error:
                self._refuse(self._queue[0], error)
        self._publish_status()

    def _start(self, goal: _Goal) -> None:
        """Starts the goal's episode, leaves it to wait, or raises."""
        request, deployment = goal.handle.request, self._loader.deployment
        refuse_options(request)
        if not self._active:
            raise MarshalError(Code.WRONG_STATE, "the scheduler is not active")
        if deployment is None or self._loader.is_revoked(deployment):
            self._wait(goal, self._loader.error or "no release has come from version_server")
        elif request.composition not in deployment.programs:
            raise MarshalError(
                Code.UNKNOWN_COMPOSITION, unknown("composition", request.composition, deployment.programs)
            )
        elif obstacle := self._robot.obstacle():
            self._wait(goal, obstacle)
        else:
            self._running, goal.deployment = self._queue.popleft(), deployment
            self._robot.start(
                deployment.programs[request.composition],
                request.seed,
                lambda episode: self._on_step(goal, deployment, episode),
                lambda episode, ending: self._on_end(goal, deployment, episode, ending),
            )

    def _wait(self, goal: _Goal, obstacle: str) -> None:
        if time.monotonic() - goal.waiting_since > self._given.start_timeout:
            raise MarshalError(Code.UNAVAILABLE, obstacle)

    def _refuse(self, goal: _Goal, error: MarshalError) -> None:
        self._queue.remove(goal)
        goal.done.set_result(fail(Execute.Result(outcome="aborted"), error))

    def _on_step(self, goal: _Goal, deployment: Deployment, episode: Episode) -> None:
        if episode.phase.name != goal.phase:
            goal.phase = episode.phase.name
            feedback = Execute.Feedback(phase=goal.phase, skill=episode.phase.skill, step=episode.steps - 1)
            feedback.generation = deployment.release.generation
            goal.handle.publish_feedback(feedback)

    def _on_end(self, goal: _Goal, deployment: Deployment, episode: Episode, ending: Ending) -> None:
        self._running, release = None, deployment.release
        result = Execute.Result(
            success=ending.outcome == "success",
            generation=release.generation,
            outcome=ending.outcome,
            steps=episode.steps,
            message=ending.cause,
        )
        if ending.outcome == "aborted":
            LOG.warning("an episode was aborted: %s", ending.cause)
            result.code = int(Code.ABORTED)
        self._fault = ending.cause if result.code and not goal.handle.is_cancel_requested else ""
        if self._fault:
            # Whoever queued these did not know of the fault, so they must not move the robot after it.
            for waiting in list(self._queue):
                self._refuse(waiting, MarshalError(Code.ABORTED, f"the episode before it was aborted: {ending.cause}"))
        for waiting in self._queue:
            waiting.waiting_since = time.monotonic()
        self._reporter.report(
            EpisodeRecord(
                generation=release.generation,
                release_id=release.decision_id,
                composition=goal.handle.request.composition,
                outcome=ending.outcome,
                steps=episode.steps,
                cause=ending.cause,
            )
        )
        goal.done.set_result(result)

    def _publish_status(self) -> None:
        deployment = self._loader.deployment
        state = "running" if self._running else "idle" if self._active else "inactive"
        generation, names = (deployment.release.generation, list(deployment.programs)) if deployment else (0, [])
        error, shown = self._loader.error, self._status
        if (generation, state, names, error) != (shown.generation, shown.state, shown.compositions, shown.load_error):
            self._status = msg.SchedulerStatus(generation=generation, state=state, compositions=names, load_error=error)
            self._statuses.publish(self._status)

    def _health(self) -> Health:
        status = self._status
        values = {"state": status.state, "generation": status.generation, "waiting_goals": len(self._queue)}
        if error := status.load_error or (self._fault and f"the last episode was aborted: {self._fault}"):
            return Health("error", error, values)
        if obstacle := self._robot.obstacle() if status.generation else "no release is loaded":
            return Health("warn", obstacle, values)
        return Health("ok", status.state, values)


def main() -> None:
    # The loader's thread gives way to an observation within a millisecond, and the garbage
    # collector stops walking through everything that the imports made.
    sys.setswitchinterval(0.001)
    gc.freeze()
    run_node(Scheduler)


if __name__ == "__main__":
    main()
