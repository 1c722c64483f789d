"""Works out which of a graph's inputs take images, and how each lays out its frames, pixels and colours."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from skill_marshal_core.ecm.graph import IMAGE_TYPES
from skill_marshal_core.ecm.wiring import MAX_IMAGE_VALUES, ImagePort
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.policies.importers.inputs import stated_inputs
from skill_marshal_core.policies.importers.source import Request
from skill_marshal_core.schema import validate

_LAYOUTS = {"shw": "tchw", "hws": "hwtc", "tchw": "tchw", "thwc": "thwc"}
"""The `ImagePort.axes` of each order of dimensions after any batch. `s` holds the colours of frame after frame."""
_EXPECTED = "(1, 3, H, W) or (1, H, W, 3), with any history of frames before those three or stacked on the colours"


class _Reading(NamedTuple):
    """One way to read a shape. `frames` and the `pixels` are None where the shape leaves them open."""

    layout: str
    frames: int | None
    pixels: tuple[int | None, int | None]


def find_images(inputs: Mapping[str, Any], request: Request) -> list[ImagePort]:
    """The port of each image feature, among the graph's `inputs` that are no stated recurrent state.

    Raises:
        MarshalError: An image has no input, an input has no image, or a shape does not say how it holds its image.
    """
    stated, rest = stated_inputs(inputs, request)
    wired = {name: features for name, features in stated.items() if request.images.keys() & features}
    for name, features in wired.items():
        if len(features) > 1:
            cause = f"'{name}' is given {', '.join(features)}, but an image needs an input of its own"
            raise request.refusal(cause, Code.BAD_PARAMETER)
    missing = [name for name in rest if name in request.images]
    idle = [name for name, port in inputs.items() if name not in wired and _looks_like_an_image(port)]
    # An input that is named after some other camera is not for this one.
    if len(missing) == len(idle) == 1 and idle[0] not in stated and not idle[0].endswith("_image"):
        wired[idle.pop()] = [missing.pop()]
    if missing:
        shapes = ", ".join(f"{name} {_shown(port.shape)}" for name, port in inputs.items())
        cause = f"no input takes the image '{missing[0]}'; pass --input NAME={missing[0]} with one of {shapes}"
        raise request.refusal(cause, Code.CONTRACT_MISMATCH)
    if idle:
        raise request.refusal(
            f"its input '{idle[0]}' is an image, {inputs[idle[0]].type} {_shown(inputs[idle[0]].shape)}, and gets "
            f"none; list an image of the task in --features, and pass --input {idle[0]}=IMAGE if the names differ",
            Code.CONTRACT_MISMATCH,
        )
    ports = [_port(inputs[name], feature, request) for name, (feature,) in wired.items()]
    if (total := sum(port.size for port in ports)) > MAX_IMAGE_VALUES:
        raise request.refusal(f"its images hold {total:,} values, more than the limit of {MAX_IMAGE_VALUES:,}")
    return ports


def _looks_like_an_image(port: Any) -> bool:
    return bool(port.type == "tensor(uint8)" or len(port.shape) > 3)


def _shown(shape: list[Any]) -> str:
    return f"({', '.join(str(size) if isinstance(size, int) else '?' for size in shape)})"


def _port(port: Any, feature: str, request: Request) -> ImagePort:
    options, pixels = request.options, request.images[feature].size
    if port.type not in IMAGE_TYPES:
        raise request.refusal(f"its input '{port.name}' has an {unknown('image type', port.type, IMAGE_TYPES)}")
    if port.type == "tensor(uint8)" and (options.image_mean or options.image_std):
        cause = f"--image-mean and --image-std do not apply, as its input '{port.name}' takes the bytes themselves"
        raise request.refusal(cause, Code.BAD_PARAMETER)
    layout, frames = _choose(port, feature, request)
    sizes = {"t": frames, "c": 3, "s": 3 * frames, "h": pixels[0], "w": pixels[1]}
    terms = {
        "name": port.name,
        "shape": [1] * (len(port.shape) - len(layout)) + [sizes[axis] for axis in layout],
        "feature": feature,
        "pixels": pixels,
        "axes": _LAYOUTS[layout],
        "mean": options.image_mean or (0, 0, 0),
        "std": options.image_std or (1, 1, 1),
    }
    return validate(ImagePort, terms, f"{request.path} cannot be imported", Code.CONTRACT_MISMATCH)


def _choose(port: Any, feature: str, request: Request) -> tuple[str, int]:
    """The one layout, and the number of frames, that fit the input's shape and the camera."""
    size, history = request.images[feature].size, request.options.history

    def refusal(cause: str) -> MarshalError:
        return request.refusal(f"its input '{port.name}' has shape {_shown(port.shape)}{cause}", Code.CONTRACT_MISMATCH)

    readings = list(_readings([each if isinstance(each, int) else None for each in port.shape]))
    if not readings:
        raise refusal(f", which is no RGB image; expected {_EXPECTED}")
    fitting = [
        each for each in readings if all(side in (None, own) for side, own in zip(each.pixels, size, strict=True))
    ]
    if not fitting:
        height, width = (side or "any" for side in min(readings, key=lambda each: each.frames or math.inf).pixels)
        raise refusal(
            f", for images of {height} by {width} pixels, but the task gives '{feature}' at {size[0]} by {size[1]}; "
            "give the task's camera the size that the policy was trained with"
        )
    if history:
        fitting = [each for each in fitting if each.frames in (None, history)] or [
            each for each in fitting if each.frames == 1
        ]
        if not fitting:
            raise refusal(f", which does not hold the {history} frames of --history")
    if len(fitting) > 1:
        raise refusal(", whose colours could come first or last; export it with a fixed shape, or see --history")
    layout, frames, _ = fitting[0]
    if not history and frames is None:
        raise refusal(", which leaves the number of frames open; pass --history with that number")
    if not history and len(layout) == len(port.shape) == 4:
        raise refusal(f", which may be a batch or a history; export a batch of 1, or pass --history {frames}")
    return layout, frames or history or 1


def _readings(shape: list[int | None]) -> Iterator[_Reading]:
    """The ways to read a shape as RGB frames. A first dimension that could be a batch of one is taken for that."""
    batched = len(shape) > 3 and shape[0] in (1, None)
    for layout in (each for each in _LAYOUTS if len(each) == len(shape) - batched):
        sizes = dict(zip(layout, shape[batched:], strict=True))
        stacked = sizes.get("s")
        if sizes.get("c") in (3, None) and (stacked or 3) % 3 == 0 and 0 not in shape:
            yield _Reading(layout, stacked // 3 if stacked else sizes.get("t"), (sizes["h"], sizes["w"]))
