"""Imports an ONNX policy. The graph goes into the ECM with its weights, and runs there as it is."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from skill_marshal_core.ecm.graph import IMAGE_TYPES, onnx_libraries, open_session
from skill_marshal_core.ecm.graph_checks import parts
from skill_marshal_core.ecm.tensors import GRAPH_TENSOR
from skill_marshal_core.ecm.wiring import ImagePort, Wiring
from skill_marshal_core.errors import Code
from skill_marshal_core.policies.importers.history import describe_history, flatten, term_columns, windows
from skill_marshal_core.policies.importers.image_notes import describe_images
from skill_marshal_core.policies.importers.onnx_data import with_external_data
from skill_marshal_core.policies.importers.onnx_ports import find_ports
from skill_marshal_core.policies.importers.sample_images import sample_image
from skill_marshal_core.policies.importers.source import HISTORY_OPTIONS, Request, Source
from skill_marshal_core.policies.importers.statistics import statistics_beside

_KIND = "an ONNX graph"
_OPTIONS = ("output_activation", "chunk", "delay", "state", "action_output", "input")


def read_onnx(request: Request) -> Source:
    """Reads an ONNX file, and works out how its graph is wired."""
    options = request.options
    options.allow_only(_KIND, *_OPTIONS, *HISTORY_OPTIONS, "image_flip", "image_mean", "image_std")
    content = with_external_data(request)
    session = open_session(content, str(request.path))
    (wiring, inputs), output = find_ports(session, request), options.output_activation or "linear"
    notes = describe_images(content, wiring, {port.name: port.type for port in session.get_inputs()})
    notes.append(f"actions come from the output '{wiring.action.name}'")
    notes += [f"{state.name} starts as zeros, and is then {state.output}" for state in wiring.states]
    notes += describe_history(wiring, request)
    if wiring.chunk > 1:
        notes.append(f"it runs once every {wiring.chunk} steps")
    if not options.settles_normalisation:
        outside = [f"{name} lies beside it" for name in statistics_beside(request.path)]
        outside += ["LeRobot normalises outside its models" for name in inputs if name.startswith("observation.")]
        notes += [f"{sign}; the graph must hold the normalisers, or see --normalise" for sign in outside[:1]]

    terms = {}
    if options.history_order == "term":
        terms = {port: [request.features[name] for name in names] for port, names in inputs.items()}
        content = _reorder_inputs(content, wiring, terms, request)
    return Source(
        _KIND,
        {"output": output, GRAPH_TENSOR: wiring.model_dump()},
        {GRAPH_TENSOR: np.frombuffer(content, np.uint8)},
        functools.partial(_play, session, wiring, terms, output, options.image_flip),
        notes,
        inputs,
    )


def _reorder_inputs(content: bytes, wiring: Wiring, terms: dict[str, list[int]], request: Request) -> bytes:
    """Puts a node after each input that turns a history by steps, as every robot gives it, into one by terms."""
    onnx = onnx_libraries()[0]
    model = onnx.ModelProto.FromString(content)
    for port in wiring.observations:
        if len(terms[port.name]) == 1:
            continue
        if port.shape[-1] != port.size:
            cause = f"--history-order term needs a flat input, and '{port.name}' has shape {port.shape}"
            raise request.refusal(cause, Code.BAD_PARAMETER)
        by_term, order = f"{port.name}/by_term", f"{port.name}/term_order"
        for node in parts(model):
            if isinstance(node, onnx.NodeProto):
                node.input[:] = [by_term if name == port.name else name for name in node.input]
        columns = onnx.numpy_helper.from_array(term_columns(terms[port.name], wiring.history))
        gather = onnx.helper.make_node("Gather", [port.name, order], [by_term], axis=len(port.shape) - 1)
        model.graph.node.insert(0, gather)
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [order], value=columns))
    return bytes(model.SerializeToString())


def _play(
    session: Any, wiring: Wiring, terms: dict[str, list[int]], output: str, flip: bool, observations: np.ndarray
) -> np.ndarray:
    """The source's actions over a phase, on the samples, worked out apart from the step-by-step code that it checks."""
    types = {port.name: IMAGE_TYPES[port.type] for port in session.get_inputs()}
    feed = {state.name: np.zeros(state.shape) for state in wiring.states}
    actions = []
    for step, window in list(enumerate(windows(observations, wiring)))[:: wiring.chunk]:
        feed |= {port.name: _frames(port, wiring, step, flip, types[port.name]) for port in wiring.images}
        for port in wiring.observations:
            part, window = np.split(window, [port.size // wiring.history], axis=1)
            feed[port.name] = flatten(part, terms.get(port.name, ())).reshape(port.shape)
        names = [wiring.action.name, *(state.output for state in wiring.states)]
        chunk, *states = session.run(names, {name: value.astype(types[name]) for name, value in feed.items()})
        feed |= {state.name: value.reshape(state.shape) for state, value in zip(wiring.states, states, strict=True)}
        actions.extend(chunk.reshape(-1, wiring.action_size)[: wiring.chunk])
    played = np.array(actions[: len(observations)], float)
    return np.tanh(played) if output == "tanh" else played


def _frames(port: ImagePort, wiring: Wiring, step: int, flip: bool, dtype: Any) -> np.ndarray:
    frames = []
    for past in range(step + 1 - port.frames, step + 1):
        frame = sample_image(port.feature, port.pixels, max(past, 0)) * (past >= 0 or wiring.history_fill == "first")
        frame = np.flipud(frame) if flip else frame
        frame = frame if dtype is np.uint8 else (frame / 255 - port.mean) / port.std
        frames.append(np.moveaxis(frame, 2, 0) if port.axes == "tchw" else frame)
    return np.concatenate(frames, axis=2 if port.axes == "hwtc" else 0).reshape(port.shape)
