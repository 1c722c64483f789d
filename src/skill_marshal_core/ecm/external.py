"""What an ECM says of a network that runs outside this process."""

from __future__ import annotations

from typing import ClassVar

from pydantic import Field, PositiveInt

from skill_marshal_core.ecm.wiring import MAX_STEPS, MAX_VALUES, Fill
from skill_marshal_core.schema import Document


class External(Document):
    """The terms that every such network has. A kind adds its own, and is registered in `ecm/kinds.py`.

    Attributes:
        inputs: The features of each of the network's inputs: one image, or state features side by side.
        sizes: The size of each state feature.
        history: How many observations it takes, the oldest first.
        history_fill: What stands for those from before the phase began: its `first` observation, or `zeros`.
        chunk: How many of its actions are carried out before it is asked again.
        shared: Others run it and may change it, so it is verified again when it goes live.
    """

    shared: ClassVar[bool] = False

    inputs: dict[str, tuple[str, ...]] = Field(min_length=1)
    sizes: dict[str, PositiveInt]
    action_size: PositiveInt = Field(le=MAX_VALUES)
    history: int = Field(1, ge=1, le=MAX_STEPS)
    history_fill: Fill = "first"
    chunk: int = Field(1, ge=1, le=MAX_STEPS)

    @property
    def pinned(self) -> bool:
        """Whether the ECM holds enough for `Planner.verify` to notice other weights."""
        return True

    @property
    def input_size(self) -> int:
        """The number of state values in one observation."""
        return sum(self.sizes.values())

    @property
    def frames(self) -> int:
        """How many of each camera's frames it takes."""
        return self.history
