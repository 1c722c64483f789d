"""The `governor` node."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.task import Future
from skill_marshal import action, msg, srv

from skill_marshal_core.api.governor import WAITING, Governor
from skill_marshal_core.api.messages import Receipt
from skill_marshal_core.api.status import Status
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.roster import Robot, list_robots
from skill_marshal_core.fleet.uptake import await_uptake, reported_state
from skill_marshal_core.governance import changes
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.library.records import Decision
from skill_marshal_core.library.replica import refuse_replica
from skill_marshal_core.text import printable
from skill_marshal_ros import pieces, qos
from skill_marshal_ros.background import Lane, serve_in
from skill_marshal_ros.diagnostics import Diagnostics, Health
from skill_marshal_ros.distributions import DistributionCheck
from skill_marshal_ros.fleet_gate import FleetGate
from skill_marshal_ros.fleet_names import default_id
from skill_marshal_ros.messages import (
    COMMAND_OPTIONS,
    COMMAND_SERVICES,
    decision_message,
    detail,
    read_command,
    read_episode,
)
from skill_marshal_ros.parameters import LibraryParameters, check_given, declare
from skill_marshal_ros.runtime import LOG, every, fail, run_node, serve_action

WRITABLE = ("episodes", "first_seed", "margin", "max_pairs")
"""The rest set the terms of the guarantee, or who may activate, and are fixed at the start."""
_ACKNOWLEDGEMENT = Duration(seconds=0.3)
_STATUS_SECONDS = 0.5
_UPTAKE_SECONDS = 0.5
"""How long the reply to a rollback, which is live by then, gives the robots to take it."""


class GovernorNode(Node):
    """Judges proposals, and alone writes the library. Each service has a thread, so that none holds up a rollback.

    Publishes:
        ~/decisions (Decision), ~/status (GovernorStatus), ~/replies/<robot_id> (KeyValue), /diagnostics
    Subscribes:
        ~/reports (KeyValue), scheduler/status (SchedulerStatus)
    Services:
        ~/propose_update, ~/review_proposal, ~/withdraw_proposal, ~/extend_proposal, ~/rollback, ~/retire,
        ~/revise_task, ~/set_paused, ~/set_anchor, ~/lift_quarantine, ~/extend_trial, ~/supply_outcome, ~/pin_robot,
        ~/record_episode
    Actions:
        ~/evaluate_update
    Parameters:
        `library`, and the fields of `Settings`.
    """

    def __init__(self) -> None:
        super().__init__("governor")
        check_given(self, Settings, LibraryParameters)
        folder = library_folder(declare(self, LibraryParameters).library)
        settings = declare(self, Settings, WRITABLE, lambda changed: self._governor.use_settings(changed))
        self._decisions = self.create_publisher(msg.Decision, "~/decisions", qos.HISTORY)
        self._statuses = self.create_publisher(msg.GovernorStatus, "~/status", qos.LATCHED)
        self._status = msg.GovernorStatus()
        self._goals: dict[str, tuple[Any, Future]] = {}
        self._serving = False
        refuse_replica(folder)
        self._governor = Governor(folder, settings, self._publish)
        self._ledger = self._governor.library.ledger

        self._proposals = Lane(self)
        self._uploads = Lane(self, threads=2)
        serve_in(self._lane_for, self, srv.ProposeUpdate, "~/propose_update", self._propose, pieces.UPLOAD_OPTIONS)
        serve_in(Lane(self), self, srv.RecordEpisode, "~/record_episode", self._record_episode)
        for command, (kind, name) in COMMAND_SERVICES.items():
            lane = Lane(self, threads=4 if command is changes.Rollback else 1)
            serve_in(lane, self, kind, f"~/{name}", self._command(command), COMMAND_OPTIONS.get(command, ()))
        self._action = serve_action(self, action.EvaluateUpdate, "~/evaluate_update", self._evaluate)
        self._distributions = DistributionCheck(self)
        FleetGate(self, self._governor.fleet)
        self._checks_in = False
        self._robot = self.create_subscription(msg.SchedulerStatus, "scheduler/status", self._hear_robot, qos.LATCHED)
        every(self, 0.2, self._follow_goals)
        every(self, 1.0, self._look_for_robot)
        self._now: Status | None = None
        self._closing = threading.Event()
        self._reporter = threading.Thread(target=self._report, name="status", daemon=True)
        self._reporter.start()
        Diagnostics(self, self._health)
        self._serving = True
        terms = f"with {settings.selector}, and rollout: {settings.rollout}"
        self.get_logger().info(printable(f"governing {folder} at generation {self._ledger.live().generation} {terms}"))
        if settings.trial_robots and settings.rollout != "trial":
            LOG.warning("trial_robots is set, but no update gets a trial without rollout: trial")

    def destroy_node(self) -> None:
        self._closing.set()
        self._reporter.join()
        self._governor.close()
        super().destroy_node()

    def _hear_robot(self, status: Any) -> None:
        self._governor.robot = reported_state(status.generation, status.load_error, lambda key: detail(status, key))
        self._checks_in = detail(status, "robot_id") is not None
        self._distributions.hear_robot(status)
        self._note_earlier_release()

    def _look_for_robot(self) -> None:
        if not self.count_publishers(self._robot.topic_name):
            self._governor.robot = None
            self._distributions.hear_robot(None)
        self._note_earlier_release()

    def _note_earlier_release(self) -> None:
        """Such a scheduler sends no reports. It can only be in this namespace, and is there while its status is."""
        if self._governor.robot and not self._checks_in:
            self._governor.fleet.roster.hear_earlier_release(default_id(self), self._governor.robot)

    def _publish(self, decision: Decision) -> None:
        self._decisions.publish(decision_message(decision))
        if self._serving:
            LOG.info("%s, generation %d: %s", decision.verdict or decision.kind, decision.generation, decision.grounds)
            if decision.activated:
                # A subscriber that is slow to acknowledge delays the release a little, and cannot block it.
                self._decisions.wait_for_all_acked(_ACKNOWLEDGEMENT)

    def _lane_for(self, request: Any) -> Lane:
        return self._uploads if pieces.is_piece(request) else self._proposals

    def _propose(self, request: Any, response: Any) -> None:
        if pieces.is_piece(request):
            pieces.take_piece(self._governor.library.objects, request, response)
            return
        receipt = self._queue(request)
        response.proposal_id, response.message = receipt.proposal_id, receipt.message

    def _queue(self, request: Any) -> Receipt:
        with self._governor.writer.confined():
            return self._governor.queue(pieces.read_uploaded_offer(request, self._governor.library))

    def _record_episode(self, request: Any, _: Any) -> None:
        episode = read_episode(request.episode)
        self._governor.writer.add_episode(episode.model_copy(update={"robot": episode.robot or default_id(self)}))

    def _command(self, kind: type[changes.Command]) -> Callable[[Any, Any], None]:
        """A handler for a service whose request has the command's fields."""

        def handle(request: Any, response: Any) -> None:
            decision = self._governor.execute(read_command(kind, request, self._governor.library))
            details, response.message = decision.model_dump(mode="json"), decision.reason
            if decision.kind == "rollback" and decision.activated:
                uptake = await_uptake(decision.generation, self._live_and_robots, _UPTAKE_SECONDS)
                details["robot"], response.message = uptake.model_dump(), f"{decision.reason}; {uptake.detail}"
            if hasattr(response, "decision_id"):
                response.decision_id, response.generation = decision.id, decision.generation
            response.details_json = json.dumps(details)

        return handle

    def _live_and_robots(self) -> tuple[int, list[Robot]]:
        return self._ledger.live().generation, list_robots(self._ledger, self._governor.fleet.roster.heard())

    async def _evaluate(self, goal: Any) -> Any:
        result = action.EvaluateUpdate.Result()
        try:
            proposal_id = (await self._proposals.run(lambda: self._queue(goal.request))).proposal_id
        except Exception as error:
            goal.abort()
            return fail(result, error)
        self._goals[proposal_id] = goal, Future(executor=self.executor)
        decision = await self._goals[proposal_id][1]
        result.decision, result.message = decision_message(decision), decision.reason
        result.code = decision.evidence.get("code", int(Code.OK))
        if decision.verdict == "cancelled" and goal.is_cancel_requested:
            goal.canceled()
        elif result.code:
            goal.abort()
        else:
            goal.succeed()
        return result

    def _follow_goals(self) -> None:
        for proposal_id, (goal, done) in list(self._goals.items()):
            if goal.is_cancel_requested:
                self._governor.cancel(proposal_id)
            if self._ledger.decisions(1, proposal_id):
                self._governor.writer.settle()
                done.set_result(self._ledger.verdict(proposal_id))
                del self._goals[proposal_id]
                continue
            now, feedback = self._governor.progress, action.EvaluateUpdate.Feedback(proposal_id=proposal_id)
            feedback.stage = "queued"
            if now.proposal_id == proposal_id:
                feedback.stage, feedback.episodes_done, feedback.episodes_max = now.stage, now.done, now.total
                if now.interim:
                    feedback.details_json = json.dumps({**now.interim.model_dump(), "summary": str(now.interim)})
            goal.publish_feedback(feedback)

    def _report(self) -> None:
        """Publishes the status. It checks the live files, which can take a while, so it has a thread of its own."""
        complaint = ""
        while not self._closing.wait(_STATUS_SECONDS):
            try:
                self._publish_status()
            except Exception as error:
                if complaint != str(error):
                    complaint = str(error)
                    LOG.error("the status cannot be read: %s", error)

    def _publish_status(self) -> None:
        now = self._now = self._governor.status()
        status = msg.GovernorStatus(
            stage=self._governor.progress.stage,
            details_json=now.model_dump_json(),
            **now.model_dump(include={"generation", "paused", "queue", "to_review", "monitor", "monitor_detail"}),
        )
        was_blind = self._status.monitor == "blind" and self._status.generation == status.generation
        if status.monitor == "blind" and not was_blind:
            LOG.warning("the monitor is blind: %s", status.monitor_detail)
        if status != self._status:
            self._status = status
            self._statuses.publish(status)

    def _health(self) -> Health:
        self._ledger.refuse_if_replaced()
        now, whole = self._status, self._now or self._governor.status()
        concerns = {
            "the library is empty": self._ledger.live().generation == 0,
            "activations are paused": now.paused,
            self._distributions.complaint: self._distributions.complaint,
            **dict.fromkeys(_robot_concerns(whole.robots), True),
            **{
                f"the trial of {each.proposal_id} waits for a person": each.state != "on_trial" for each in whole.trials
            },
            **{f"the trial of {each.proposal_id}: {each.hindrance}": each.hindrance for each in whole.trials},
            f"the monitor is blind: {now.monitor_detail}": now.monitor == "blind",
            **dict.fromkeys(whole.warnings, True),
            **{f"a probe failed: {each.reason}": each.verdict == "error" for each in self._ledger.decisions(1)},
        }
        found = "; ".join(text for text, holds in concerns.items() if holds)
        counts = {"queue": len(now.queue), "to_review": len(now.to_review)}
        values = {"generation": now.generation, "stage": now.stage, "monitor": now.monitor, **counts}
        values |= {
            f"robot {each.id}": f"{each}; last heard {time.time() - each.last_heard:.0f} s ago" for each in whole.robots
        }
        twins = [each.id for each in whole.robots if each.shares_id]
        faults = {
            "the library cannot be written": now.stage == WAITING,
            f"live files are missing or damaged: {', '.join(whole.damaged)}": whole.damaged,
            f"more than one robot has the id {', '.join(twins)}": twins,
            f"the monitor cannot roll back a harmful update: {now.monitor_detail}": now.monitor == "harmful",
        }
        if fault := "; ".join(text for text, holds in faults.items() if holds):
            return Health("error", fault, values)
        return Health("warn" if found else "ok", found or now.stage, values)


def _robot_concerns(robots: list[Robot]) -> list[str]:
    found = [
        f"on {each.id}, {text}" for each in robots if each.in_touch for text in (each.load_error, each.warning) if text
    ]
    absent = [each.id for each in robots if not each.in_touch]
    return found + ([f"out of touch: {', '.join(absent)}"] if absent else [])


def main() -> None:
    run_node(GovernorNode)


if __name__ == "__main__":
    main()
