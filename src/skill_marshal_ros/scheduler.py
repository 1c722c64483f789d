"""The `scheduler` node, which runs the active release's skills on the robot."""

from __future__ import annotations

import contextlib
import gc
import json
import sys
from pathlib import Path
from typing import Any

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from skill_marshal import msg

from skill_marshal_core.ecm.contract import NEWEST_FORMAT
from skill_marshal_core.files import data_folder
from skill_marshal_core.fleet.check_in import RobotState
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.policies.lerobot.model import prefer_quick_answers
from skill_marshal_core.robot.cache import ReleaseCache, warm_up_onnx, warm_up_plain
from skill_marshal_core.robot.outbox import Outbox
from skill_marshal_core.schema import digest_of
from skill_marshal_ros import qos
from skill_marshal_ros.diagnostics import Diagnostics, Health
from skill_marshal_ros.distributions import own_distribution
from skill_marshal_ros.episode_log import EpisodeLog
from skill_marshal_ros.episode_reporter import EpisodeReporter
from skill_marshal_ros.fleet_link import FleetLink
from skill_marshal_ros.fleet_names import Membership
from skill_marshal_ros.goal_queue import GoalQueue
from skill_marshal_ros.parameters import LibraryParameters, SchedulerParameters, check_given, declare
from skill_marshal_ros.release_loader import ReleaseLoader
from skill_marshal_ros.robot_link import RobotLink
from skill_marshal_ros.runtime import LOG, run_node
from skill_marshal_ros.trial_runner import TrialRunner


class Scheduler(LifecycleNode):
    """Runs the release's compositions on the robot. Only a goal starts motion.

    Names that start with `governor` or `version_server` lie in the namespace `fleet`.

    Publishes:
        command (Command), ~/status (SchedulerStatus), ~/episodes (Episode), governor/reports, /diagnostics
    Subscribes:
        observation (Observation), version_server/release (Release), governor/replies/<robot_id>
    Actions:
        ~/execute
    Calls:
        reset, governor/record_episode, and what the parameter `calls` lists; version_server/get_file, or from another
        namespace version_server/files/<robot_id>, which it asks for on version_server/robots
    Parameters:
        The fields of `SchedulerParameters`. `library` only names the default cache, and is never opened.
    """

    def __init__(self) -> None:
        super().__init__("scheduler")
        check_given(self, SchedulerParameters, LibraryParameters)
        given = declare(self, SchedulerParameters)
        library = library_folder(declare(self, LibraryParameters).library).absolute()
        default = data_folder() / "robot" / digest_of([self.get_namespace(), str(library)])[:12]
        folder = Path(given.cache).expanduser() if given.cache else default
        self._member = Membership.of(self, given.robot_id, given.fleet)
        self._status = msg.SchedulerStatus()
        self._shown: tuple[object, ...] = ()
        self._statuses = self.create_publisher(msg.SchedulerStatus, "~/status", qos.LATCHED)
        self._robot = RobotLink(self, given)
        self._loader = ReleaseLoader(
            self,
            ReleaseCache(folder),
            given.boot_wait,
            given.refuse_slow,
            lambda: self._robot.deadline,
            self._robot.calls.check,
            self._member,
        )
        outbox = Outbox(folder)
        self._link = FleetLink(self, self._member, outbox, self._loader.hear_of_rollback)
        self._trials = TrialRunner(self._loader, self._link)
        reporter = EpisodeReporter(self, outbox, self._member, self._link)
        recordings = Path(given.recordings).expanduser() if given.recordings else folder / "episodes"
        self._log = EpisodeLog(recordings, given.recording_megabytes)
        self._goals = GoalQueue(
            self,
            self._robot,
            self._loader,
            reporter,
            given.start_timeout,
            self._publish_status,
            self._log,
            self._trials,
        )
        Diagnostics(self, self._health)
        self._change_state, self._service_change_state.callback = self._service_change_state.callback, self._transit
        if given.autostart:
            self.trigger_configure()
            self.trigger_activate()

    def _transit(self, request: Any, response: Any) -> Any:
        """Serves `change_state`. rclpy's own handler raises on a transition that the present state does not have."""
        state, asked = self._state_machine.current_state[1], request.transition
        with contextlib.suppress(RuntimeError):
            self._change_state(request, response)
        if not response.success:
            LOG.warning("the lifecycle transition %s is refused in the state %s", asked.label or asked.id, state)
        return response

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        self._goals.active = True
        self._goals.wake()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        self._goals.active = False
        self._goals.wake()
        self._robot.abort("the scheduler was deactivated", blame="outside")
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_deactivate

    def destroy_node(self) -> None:
        self._robot.abort("the scheduler is shutting down", blame="outside")
        self._trials.close()
        self._loader.close()
        self._log.close()
        super().destroy_node()

    def _publish_status(self) -> None:
        deployment, state = self._loader.deployment, self._goals.state
        generation, names = (deployment.release.generation, list(deployment.programs)) if deployment else (0, [])
        error = self._loader.error or ("" if deployment else self._loader.no_server)
        notes = {"loading": self._loader.progress, "warning": self._loader.warning}
        trials = {"trials": self._trials.ready, "trial_error": self._trials.error}
        if (generation, state, names, error, notes, trials) != self._shown:
            self._shown = generation, state, names, error, notes, trials
            self._status = msg.SchedulerStatus(generation=generation, state=state, compositions=names, load_error=error)
            own = {"ros_distro": own_distribution(), "ecm_format": NEWEST_FORMAT, "robot_id": self._member.robot}
            self._status.details_json = json.dumps(own | notes | trials)
            self._statuses.publish(self._status)
            self._link.tell(state=RobotState(generation=generation, load_error=error, **notes), **trials)

    def _health(self) -> Health:
        status, fault = self._status, self._goals.fault
        values = {"state": status.state, "generation": status.generation, "waiting_goals": self._goals.waiting}
        values["rate"] = self._robot.rate and round(self._robot.rate, 1)
        values |= {
            "missed_deadlines": self._robot.missed_deadlines,
            "slowest_answer": round(self._robot.slowest_answer, 4),
        }
        values |= {"robot_id": self._member.robot, "in_touch": self._link.in_touch, "trials": len(self._trials.ready)}
        if self._link.shares_id:
            return Health("error", f"another robot has the id '{self._member.robot}'; set robot_id", values)
        if error := status.load_error or (fault and f"the last episode was aborted: {fault}"):
            return Health("error", error, values)
        if obstacle := self._robot.obstacle() if status.generation else self._loader.progress or "no release is loaded":
            return Health("warn", obstacle, values)
        doubts = [self._robot.wrong_rate, self._loader.warning, self._loader.no_server, self._trials.error]
        if warning := "; ".join(filter(None, doubts)):
            return Health("warn", warning, values)
        return Health("ok", "; ".join(filter(None, [status.state, self._loader.progress])), values)


def main() -> None:
    prefer_quick_answers()
    warm_up_onnx()
    warm_up_plain()
    # The loader's thread gives way to an observation within a millisecond, and the garbage
    # collector stops walking through everything that the imports made.
    sys.setswitchinterval(0.001)
    gc.freeze()
    run_node(Scheduler)


if __name__ == "__main__":
    main()
