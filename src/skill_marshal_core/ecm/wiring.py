"""How an ONNX graph's inputs and outputs are connected to features, actions and its own state."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import pydantic
from pydantic import Field, PositiveInt

from skill_marshal_core.schema import Document

MAX_STEPS = 1024
MAX_VALUES = 1 << 22

Fill = Literal["first", "zeros"]
Shape = Annotated[tuple[PositiveInt, ...], Field(max_length=8)]


class Port(Document):
    """An input or an output of the graph, with its shape for one episode."""

    name: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class State(Port):
    """A recurrent state: an input that starts as zeros, and is then the `output` of the run before."""

    output: str


class Wiring(Document):
    """The roles of a graph's inputs and outputs, as stored under the `onnx` key of an ECM's header.

    Attributes:
        observations: The inputs among which the features are shared out, in order.
        action: The output that holds one action, or several in a row.
        history: How many observations an input takes, the oldest first.
        history_fill: What stands for those from before the phase began: its `first` observation, or `zeros`.
        chunk: How many of the output's actions are carried out before the graph runs again.
    """

    observations: tuple[Port, ...] = Field(min_length=1)
    action: Port
    action_size: PositiveInt
    states: tuple[State, ...] = ()
    history: int = Field(1, ge=1, le=MAX_STEPS)
    history_fill: Fill = "first"
    chunk: int = Field(1, ge=1, le=MAX_STEPS)

    @pydantic.model_validator(mode="after")
    def _check_sizes(self) -> Wiring:
        if sum(port.size for port in (*self.observations, *self.states, self.action)) > MAX_VALUES:
            raise ValueError(f"the inputs and the action hold more than the limit of {MAX_VALUES:,} values")
        for port in self.observations:
            if port.size % self.history:
                raise ValueError(f"'{port.name}' has shape {port.shape}, which is no history of {self.history}")
        if self.action.size % self.action_size or self.action.size < self.chunk * self.action_size:
            raise ValueError(
                f"'{self.action.name}' has shape {self.action.shape}, which does not hold {self.chunk} "
                f"action(s) of {self.action_size} values"
            )
        return self

    @property
    def input_size(self) -> int:
        """The number of values in one observation."""
        return sum(port.size for port in self.observations) // self.history
