"""How an ONNX graph's inputs and outputs are connected to features, actions and its own state."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from skill_marshal_core.ecm.camera import Side
from skill_marshal_core.schema import Document, ExtendedDocument

MAX_STEPS = 1024
MAX_VALUES = 1 << 22
MAX_IMAGE_VALUES = 1 << 25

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


class ImagePort(Port):
    """An input that takes one camera's latest frames, the oldest first.

    An input of floats gets `(byte / 255 - mean) / std` for each colour, and one of uint8 gets the bytes.

    Attributes:
        pixels: The height and the width.
        axes: The order of time, height, width and colour in the input.
    """

    feature: str
    pixels: tuple[Side, Side]
    axes: Literal["thwc", "tchw", "hwtc"]
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)

    @pydantic.model_validator(mode="after")
    def _check_frames(self) -> ImagePort:
        if self.size % (3 * math.prod(self.pixels)) or self.frames > MAX_STEPS:
            raise ValueError(f"'{self.name}' has shape {self.shape}, which holds no images of {self.pixels} pixels")
        return self

    @property
    def frames(self) -> int:
        return self.size // (3 * math.prod(self.pixels))

    @property
    def scaled(self) -> bool:
        """Whether its `mean` and `std` change anything."""
        return (self.mean, self.std) != ((0, 0, 0), (1, 1, 1))


class Wiring(ExtendedDocument):
    """The roles of a graph's inputs and outputs, as stored under the `onnx` key of an ECM's header.

    Attributes:
        observations: The inputs among which the features are shared out, in order.
        action: The output that holds one action, or several in a row.
        history: How many observations an input takes, the oldest first.
        history_fill: What stands for those from before the phase began: its `first` observation, or `zeros`.
        chunk: How many of the output's actions are carried out before the graph runs again.
        images: The inputs that take images.
    """

    optional_keys = ("images",)

    observations: tuple[Port, ...]
    action: Port
    action_size: PositiveInt
    states: tuple[State, ...] = ()
    history: int = Field(1, ge=1, le=MAX_STEPS)
    history_fill: Fill = "first"
    chunk: int = Field(1, ge=1, le=MAX_STEPS)
    images: tuple[ImagePort, ...] = ()

    @pydantic.model_validator(mode="after")
    def _check_sizes(self) -> Wiring:
        if not self.observations and not self.images:
            raise ValueError("no input takes an observation")
        if sum(port.size for port in self.images) > MAX_IMAGE_VALUES:
            raise ValueError(f"the images hold more than the limit of {MAX_IMAGE_VALUES:,} values")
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

    @property
    def frames(self) -> int:
        """The most frames that any input takes."""
        return max((port.frames for port in self.images), default=1)
