"""What an ECM says about itself in its file's header."""

from __future__ import annotations

from typing import Any, Literal

import pydantic

from skill_marshal_core.ecm.camera import MAX_CAMERAS, Camera
from skill_marshal_core.schema import Document

FORMAT = 1
"""The format number of an ECM that is a plain multilayer perceptron."""

NEWEST_FORMAT = 4
"""The highest format that can be read. 2 adds clipped inputs, rescaled actions and ONNX graphs; 3, actions past 1;
and 4, the `FORMAT_4_KEYS` and networks that run elsewhere."""

FORMAT_4_KEYS = ("images", "image_flip", "files", "delay")
"""The keys of a contract that an earlier format does not read."""

MAX_ECM_BYTES = 256 << 20

Activation = Literal["relu", "tanh", "elu"]
Output = Literal["tanh", "linear"]


class PinnedFile(Document):
    """A file that belongs to an ECM and is kept apart from it, under its SHA-256. Its `size` is in bytes."""

    sha256: str = pydantic.Field(pattern="^[0-9a-f]{64}$")
    size: pydantic.NonNegativeInt


class Contract(pydantic.BaseModel):
    """The task, inputs and kind of control that an ECM was made for.

    It is the `skill_marshal` entry of the file's header. A control setting that is left out is the task's.

    Attributes:
        task: The task that the policy was trained on.
        features: Observation names. Those that are no images are concatenated in this order to form the input.
        activation: Applied after every layer but the last. An ONNX graph has none.
        output: Applied after the last layer. Actions are then clipped, by default to [-1, 1].
        controller: The robosuite arm controller that the actions are meant for.
        action_scale: Metres and radians that an action of 1 asks for.
        frame: The frame that actions are expressed in.
        rate: Control steps a second.
        action_options: The controller's options that give an action another meaning than usual, such as
            `input_type: absolute`. Empty says that there were none.
        images: The camera behind each of the `features` that is an image.
        image_flip: The network takes its images upside down.
        files: The files that it needs beside itself, by the names that its network knows them by.
        delay: The control steps between asking for a chunk of actions and starting on it.
        provenance: How the policy was made. Recorded, never interpreted.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    format: int
    task: str
    features: tuple[str, ...] = pydantic.Field(min_length=1)
    activation: Activation | None = None
    output: Output
    label: str | None = None
    controller: str | None = None
    action_scale: tuple[float, float] | None = None
    frame: str | None = None
    rate: float | None = None
    action_options: dict[str, pydantic.JsonValue] | None = None
    images: dict[str, Camera] | None = pydantic.Field(None, max_length=MAX_CAMERAS)
    image_flip: bool | None = None
    files: dict[str, PinnedFile] | None = None
    delay: pydantic.StrictInt | None = pydantic.Field(None, ge=0)
    provenance: Any = None

    @pydantic.model_validator(mode="after")
    def _check_images(self) -> Contract:
        if unread := [name for name in self.image_features if name not in self.features]:
            raise ValueError(f"the image '{unread[0]}' is not among the features")
        return self

    @property
    def image_features(self) -> tuple[str, ...]:
        return tuple(self.images or ())

    @property
    def state_features(self) -> tuple[str, ...]:
        """The features that form the input vector, in its order."""
        return tuple(name for name in self.features if name not in self.image_features)
