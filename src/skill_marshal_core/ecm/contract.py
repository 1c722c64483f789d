"""What an ECM says about itself in its file's header."""

from __future__ import annotations

from typing import Any, Literal

import pydantic

FORMAT = 1
"""The format number of an ECM that is a plain multilayer perceptron."""

NEWEST_FORMAT = 3
"""The highest format that can be read. 2 adds clipped inputs, rescaled actions and ONNX graphs; 3, actions past 1."""

MAX_ECM_BYTES = 256 << 20

Activation = Literal["relu", "tanh", "elu"]
Output = Literal["tanh", "linear"]


class Contract(pydantic.BaseModel):
    """The task, inputs and kind of control that an ECM was made for.

    It is the `skill_marshal` entry of the file's header. A control setting that is left out is the task's.

    Attributes:
        task: The task that the policy was trained on.
        features: Observation names, concatenated in this order to form the input.
        activation: Applied after every layer but the last. An ONNX graph has none.
        output: Applied after the last layer. Actions are then clipped, by default to [-1, 1].
        controller: The robosuite arm controller that the actions are meant for.
        action_scale: Metres and radians that an action of 1 asks for.
        frame: The frame that actions are expressed in.
        rate: Control steps a second.
        action_options: The controller's options that give an action another meaning than usual, such as
            `input_type: absolute`. Empty says that there were none.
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
    provenance: Any = None
