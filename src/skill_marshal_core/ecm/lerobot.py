"""What an ECM says of a LeRobot checkpoint, whose files its contract pins."""

from __future__ import annotations

from pydantic import Field

from skill_marshal_core.ecm.external import External

LEROBOT_KEY = "lerobot"


class LeRobotTerms(External):
    """The `inputs` are the checkpoint's own, such as `observation.state`.

    Attributes:
        prompt: The instruction, for a policy that reads one.
        ensemble: ACT's `temporal_ensemble_coeff`. Each action is then a weighted mean of all that were planned for its
            step, and the chunk is 1.
    """

    prompt: str | None = Field(None, max_length=10_000)
    ensemble: float | None = None
