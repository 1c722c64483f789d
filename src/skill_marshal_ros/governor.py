"""The `governor` node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.task import Future
from skill_marshal import action, msg, srv

from skill_marshal_core.errors import Code
from skill_marshal_core.governance import commands
from skill_marshal_core.governance.governor import Governor
from skill_marshal_core.governance.settings import Settings
from skill_marshal_core.governance.status import read_status
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.library.records import Decision
from skill_marshal_ros import qos
from skill_marshal_ros.messages import decision_message, read_episode, read_offer
from skill_marshal_ros.parameters import LibraryParameters, declare
from skill_marshal_ros.runtime import LOG, every, fail, run_node, serve

WRITABLE = ("episodes", "first_seed", "margin", "max_pairs")
"""The rest set the terms of the guarantee, or who may activate, and are fixed at the start."""
_ACKNOWLEDGEMENT = Duration(seconds=0.3)


class GovernorNode(Node):
    """Judges proposals, and alone writes the library.

    Publishes:
        ~/decisions (Decision), ~/status (GovernorStatus)
    Services:
        ~/propose_update, ~/review_proposal, ~/rollback, ~/set_paused, ~/set_anchor, ~/lift_quarantine,
        ~/record_episode
    Actions:
        ~/evaluate_update
    Parameters:
        `library`, and the fields of `Settings`.
    """

    def __init__(self) -> None:
        super().__init__("governor")
        folder = library_folder(declare(self, LibraryParameters).library)
        settings = declare(self, Settings, WRITABLE, self._use_settings)
        self._decisions = self.create_publisher(msg.Decision, "~/decisions", qos.HISTORY)
        self._statuses = self.create_publisher(msg.GovernorStatus, "~/status", qos.LATCHED)
        self._status = msg.GovernorStatus()
        self._goals: dict[str, tuple[Any, Future]] = {}
        self._serving = False
        self._governor = Governor(folder, settings, self._publish)
        self._ledger = self._governor.library.ledger

        serve(self, srv.ProposeUpdate, "~/propose_update", self._propose)
        serve(self, srv.RecordEpisode, "~/record_episode", self._record_episode)
        serve(self, srv.ReviewProposal, "~/review_proposal", self._command(commands.Review))
        serve(self, srv.Rollback, "~/rollback", self._command(commands.Rollback))
        serve(self, srv.SetPaused, "~/set_paused", self._command(commands.Pause))
        serve(self, srv.SetAnchor, "~/set_anchor", self._command(commands.Anchor))
        serve(self, srv.LiftQuarantine, "~/lift_quarantine", self._command(commands.Pardon))
        self._action = ActionServer(
            self,
            action.EvaluateUpdate,
            "~/evaluate_update",
            self._evaluate,
            callback_group=ReentrantCallbackGroup(),
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )
        every(self, 0.2, self._follow_goals)
        every(self, 0.5, self._publish_status)
        self._serving = True
        self.get_logger().info(
            f"governing {folder} at generation {self._ledger.live().generation} with {settings.selector}"
        )

    def destroy_node(self) -> None:
        self._governor.close()
        super().destroy_node()

    def _use_settings(self, settings: Settings) -> None:
        self._governor.authority.settings = settings

    def _publish(self, decision: Decision) -> None:
        self._decisions.publish(decision_message(decision))
        if self._serving:
            LOG.info("%s, generation %d: %s", decision.verdict or decision.kind, decision.generation, decision.reason)
            if decision.activated:
                # A subscriber that is slow to acknowledge delays the release a little, and cannot block it.
                self._decisions.wait_for_all_acked(_ACKNOWLEDGEMENT)

    def _propose(self, request: Any, response: Any) -> None:
        proposal = self._governor.propose(read_offer(request))
        response.proposal_id = proposal.id
        response.message = f"queued for {proposal.selector}{', as a dry run' if proposal.dry_run else ''}"
        if proposal.dry_run and not request.dry_run:
            response.message += ", since that selector is not in allowed_selectors"

    def _record_episode(self, request: Any, _: Any) -> None:
        self._governor.authority.add_episode(read_episode(request.episode))

    def _command(self, kind: type[commands.Command]) -> Callable[[Any, Any], None]:
        """A handler for a service whose request has the command's fields."""

        def handle(request: Any, response: Any) -> None:
            fields = {name: getattr(request, name) for name in kind.model_fields if hasattr(request, name)}
            decision = self._governor.authority.execute(kind(**fields))
            response.message, response.decision_id = decision.reason, decision.id
            response.generation = decision.generation

        return handle

    async def _evaluate(self, goal: Any) -> Any:
        result = action.EvaluateUpdate.Result()
        try:
            proposal = self._governor.propose(read_offer(goal.request))
        except Exception as error:
            goal.abort()
            return fail(result, error)
        self._goals[proposal.id] = goal, Future(executor=self.executor)
        decision = await self._goals[proposal.id][1]
        result.decision, result.message = decision_message(decision), decision.reason
        result.code = decision.evidence.get("code", int(Code.OK))
        if decision.verdict == "cancelled":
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
                self._governor.authority.settle()
                done.set_result(self._ledger.verdict(proposal_id))
                del self._goals[proposal_id]
                continue
            progress, feedback = (
                self._governor.progress,
                action.EvaluateUpdate.Feedback(proposal_id=proposal_id, stage="queued"),
            )
            if progress.proposal_id == proposal_id:
                feedback.stage, feedback.episodes_done, feedback.episodes_max = progress[1:]
            goal.publish_feedback(feedback)

    def _publish_status(self) -> None:
        now = read_status(self._governor.library, self._governor.authority.settings)
        status = msg.GovernorStatus(
            stage=self._governor.progress.stage,
            details_json=now.model_dump_json(),
            **now.model_dump(include={"generation", "paused", "queue", "to_review", "monitor", "monitor_detail"}),
        )
        if status.monitor == "blind" and (self._status.monitor, self._status.generation) != (
            "blind",
            status.generation,
        ):
            LOG.warning("the monitor is blind: %s", status.monitor_detail)
        if status != self._status:
            self._status = status
            self._statuses.publish(status)


def main() -> None:
    run_node(GovernorNode)


if __name__ == "__main__":
    main()
