"""Works out a graph's wiring from the names and shapes of its inputs and outputs, and from the user's options."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from skill_marshal_core.ecm.graph import IMAGE_TYPES, INPUT_TYPES, run_within_limits
from skill_marshal_core.ecm.wiring import MAX_VALUES, ImagePort, Wiring
from skill_marshal_core.errors import Code, unknown
from skill_marshal_core.policies.importers.inputs import ask_for_inputs, fill_in_order, stated_inputs
from skill_marshal_core.policies.importers.onnx_images import find_images
from skill_marshal_core.policies.importers.source import Request
from skill_marshal_core.schema import validate

_DIRECTION = re.compile(r"^(in|out|next|new|prev)_|[_.](in|out|next|new|prev|0|n)$|(?<=^[hc])[0nx]$")


def find_wiring(session: Any, request: Request) -> Wiring:
    """Decides which of the graph's inputs and outputs are observations, actions and recurrent states."""
    return find_ports(session, request)[0]


def find_ports(session: Any, request: Request) -> tuple[Wiring, dict[str, list[str]]]:
    """The wiring, and the state features that each of its observations takes."""
    options = request.options
    inputs, outputs = ({port.name: port for port in ports} for ports in (session.get_inputs(), session.get_outputs()))
    if not inputs or not outputs:
        raise request.refusal("its graph has no input or no output")
    pairs = _stated_pairs(inputs, outputs, request)
    images = find_images({name: port for name, port in inputs.items() if name not in pairs} or inputs, request)
    request = _without_images(request, images)
    inputs = {name: port for name, port in inputs.items() if name not in [image.name for image in images]}
    for port in inputs.values():
        if port.type not in INPUT_TYPES:
            raise request.refusal(
                f"its input '{port.name}' is a {port.type}; every input must be of floats, or an image"
            )

    action = options.action_output or _pick(list(outputs), "action")
    if action not in outputs:
        raise request.refusal(unknown("output", action, outputs), Code.BAD_PARAMETER)
    free = {name: port for name, port in inputs.items() if name not in pairs} or inputs
    features = _share_features(free, [name for name in outputs if name != action], request)
    widths = {port: sum(request.features[name] for name in names) for port, names in features.items()}
    spare_inputs = [name for name in inputs if name not in widths and name not in pairs]
    spare_outputs = [name for name in outputs if name != action and name not in pairs.values()]
    pairs |= _guess_pairs(spare_inputs, spare_outputs, {**inputs, **outputs}, request)

    frames = max((image.frames for image in images), default=1)
    shapes = {name: _observation_shape(inputs[name], size, options.history or frames) for name, size in widths.items()}
    history = _history(shapes, widths, frames, request)
    states = [{"name": name, "shape": _shape(inputs[name]), "output": output} for name, output in pairs.items()]
    for name, width in widths.items():
        if (size := math.prod(shapes[name])) != width * history:
            hint = f"; export a batch of 1, or pass --history {size // width}" if size % width == 0 else ""
            cause = f"its input '{name}' has shape {tuple(shapes[name])}, but the features give {history} x {width}"
            raise request.refusal(f"{cause} values{hint}", Code.CONTRACT_MISMATCH)
    feed = {**shapes, **{name: _shape(inputs[name]) for name in pairs}}
    wiring = {
        "images": images,
        "observations": [{"name": name, "shape": shape} for name, shape in shapes.items()],
        "action": {"name": action, "shape": (given := _output_shape(session, action, feed, images, request))},
        "action_size": request.action_size,
        "states": states,
        "history": history,
        "history_fill": options.history_fill or "first",
        "chunk": options.chunk or math.prod(given[:-1]),
    }
    if given[-1:] != [request.action_size] and not (options.chunk and math.prod(given[:-1]) == 1):
        cause = f"its output '{action}' has shape {tuple(given)}, but the task takes {request.action_size} actions"
        raise request.refusal(f"{cause}; see --action-output and --chunk", Code.CONTRACT_MISMATCH)
    return validate(Wiring, wiring, f"{request.path} cannot be imported", Code.CONTRACT_MISMATCH), features


def _without_images(request: Request, images: list[ImagePort]) -> Request:
    """What is left to wire once the images are."""
    taken = [image.name for image in images]
    mapped = tuple(text for text in request.options.input if text.partition("=")[0].strip() not in taken)
    return replace(request, images={}, listed=(), options=replace(request.options, input=mapped))


def _history(shapes: dict[str, list[int]], widths: dict[str, int], frames: int, request: Request) -> int:
    """How many observations of the state features it takes. `--history` may be meant for its `frames` alone."""
    stated, first = request.options.history, next(iter(widths), None)
    if stated == frames and (first is None or math.prod(shapes[first]) == widths[first]):
        return 1
    if first is None:
        if stated:
            raise request.refusal(f"it takes one frame, and not the {stated} of --history", Code.CONTRACT_MISMATCH)
        return 1
    # Only (1, history, width) cannot be a fixed batch, or the wrong features.
    return stated or (shapes[first][1] if shapes[first][::2] == [1, widths[first]] else 1)


def _share_features(inputs: dict[str, Any], outputs: list[str], request: Request) -> dict[str, list[str]]:
    """The features of each input that takes any. `outputs` are those that may feed a state."""
    features, rest = stated_inputs(inputs, request)
    if rest:
        unnamed = [name for name in inputs if name not in features]
        if not inputs:
            raise request.refusal(f"it reads only images, and has no input for '{rest[0]}'", Code.CONTRACT_MISMATCH)
        if not unnamed:
            raise ask_for_inputs({name: tuple(port.shape) for name, port in inputs.items()}, request)
        states = _pairs_by_name(unnamed, outputs)
        shapes = {name: _shape(inputs[name]) for name in unnamed if name not in states}
        sizes = {name: _step_size(shape, request) for name, shape in shapes.items()}
        if len(sizes) > 1 and sum(sizes.values()) == sum(request.features[name] for name in rest):
            features |= fill_in_order(sizes, rest, request)
        else:
            features[_pick(unnamed, "obs")] = rest
    order = list(request.features)
    return dict(sorted(features.items(), key=lambda item: order.index(item[1][0])))


def _step_size(shape: list[int], request: Request) -> int:
    return shape[2] if len(shape) == 3 else math.prod(shape) // (request.options.history or 1)


def _pick(names: list[str], word: str) -> str:
    return next((name for name in names if name.lower().startswith(word)), names[0])


def _shape(port: Any) -> list[int]:
    """A port's shape, with 1 for each open dimension such as the batch."""
    return [size if isinstance(size, int) else 1 for size in port.shape]


def _observation_shape(port: Any, width: int, steps: int) -> list[int]:
    shape = _shape(port)
    if shape and not isinstance(port.shape[-1], int) and len(shape) > 1:
        shape[-1] = width
    if len(shape) == 3 and not isinstance(port.shape[1], int):
        shape[1] = steps
    return shape


def _stated_pairs(inputs: dict[str, Any], outputs: dict[str, Any], request: Request) -> dict[str, str]:
    pairs = {}
    for text in request.options.state:
        name, _, output = text.partition("=")
        for kind, given, valid in (("input", name, inputs), ("output", output, outputs)):
            if given not in valid:
                cause = f"--state takes INPUT=OUTPUT: {unknown(kind, given, valid)}"
                raise request.refusal(cause, Code.BAD_PARAMETER)
        pairs[name] = output
    return pairs


def _pairs_by_name(inputs: list[str], outputs: list[str]) -> dict[str, str]:
    stems = {_DIRECTION.sub("", name.lower()): name for name in outputs}
    return {name: stems[stem] for name in inputs if (stem := _DIRECTION.sub("", name.lower())) in stems}


def _guess_pairs(inputs: list[str], outputs: list[str], ports: dict[str, Any], request: Request) -> dict[str, str]:
    """Pairs state inputs with outputs: by name, as `h_in` with `h_out`, and the rest in order if their shapes agree."""
    pairs = _pairs_by_name(inputs, outputs)
    inputs, outputs = [n for n in inputs if n not in pairs], [n for n in outputs if n not in pairs.values()]
    if inputs and [_shape(ports[name]) for name in inputs] != [_shape(ports[name]) for name in outputs]:
        raise request.refusal(
            f"its input '{inputs[0]}' is neither the observation nor a known state; if it is a feature, add that to "
            f"--features or pass --input {inputs[0]}=FEATURE; if it is a state, pass --state {inputs[0]}=OUTPUT, "
            f"with one of {', '.join(outputs) or 'its outputs'}"
        )
    return pairs | dict(zip(inputs, outputs, strict=False))


def _output_shape(
    session: Any, name: str, shapes: dict[str, list[int]], images: list[ImagePort], request: Request
) -> list[int]:
    """Finds an output's shape by running the graph, since exporters often leave it open."""
    if sum(math.prod(shape) for shape in shapes.values()) > MAX_VALUES:
        raise request.refusal(f"its inputs hold more than the limit of {MAX_VALUES:,} values")
    shapes = shapes | {image.name: list(image.shape) for image in images}
    feed = {port.name: np.ones(shapes[port.name], IMAGE_TYPES[port.type]) for port in session.get_inputs()}
    return list(np.shape(run_within_limits(session, [name], feed, str(request.path))[0]))
