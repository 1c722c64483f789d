"""Plans beside a robot's control loop, which goes on meanwhile."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.planner import Plan

Planning = Callable[[], list[Plan]]


@dataclass
class Background:
    """Runs each call of a planner in a thread of its own. It changes when a plan is made, and never the plan.

    Attributes:
        patience: The seconds that a step waits for a plan that is due. None suits a simulation in lockstep, and waits
            as long as the planner does. It may be changed between steps.
    """

    patience: float | None = None

    def start(self, planning: Planning) -> Planning:
        """Starts `planning`, and returns a function that gives its result, or raises a `MarshalError` if it is late."""
        future: Future[list[Plan]] = Future()

        def work() -> None:
            try:
                future.set_result(planning())
            except Exception as error:
                future.set_exception(error)

        def result() -> list[Plan]:
            if not wait([future], self.patience).done:
                raise MarshalError(Code.ABORTED, "the policy's next actions came too late; it may need a longer delay")
            return future.result()

        threading.Thread(target=work, name="planning", daemon=True).start()
        return result
