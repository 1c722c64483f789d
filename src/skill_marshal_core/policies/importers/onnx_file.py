"""Imports an ONNX policy. The graph goes into the ECM unchanged."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from skill_marshal_core.ecm.graph import INPUT_TYPES, open_session
from skill_marshal_core.ecm.tensors import GRAPH_TENSOR
from skill_marshal_core.ecm.wiring import Wiring
from skill_marshal_core.policies.importers.onnx_ports import find_wiring
from skill_marshal_core.policies.importers.source import Request, Source

_KIND = "an ONNX graph"


def read_onnx(request: Request) -> Source:
    """Reads an ONNX file, and works out how its graph is wired."""
    request.options.allow_only(_KIND, "output_activation", "history", "history_fill", "chunk", "state", "action_output")
    session = open_session(request.content, str(request.path))
    wiring, output = find_wiring(session, request), request.options.output_activation or "linear"
    notes = [f"features go to {', '.join(p.name for p in wiring.observations)}; actions come from {wiring.action.name}"]
    notes += [f"{state.name} starts as zeros, and is then {state.output}" for state in wiring.states]
    if wiring.history > 1:
        filler = "the first one" if wiring.history_fill == "first" else "zeros"
        notes.append(f"it sees {wiring.history} observations, oldest first, with {filler} in place of missing ones")
    if wiring.chunk > 1:
        notes.append(f"it runs once every {wiring.chunk} steps")
    return Source(
        _KIND,
        {"output": output, GRAPH_TENSOR: wiring.model_dump()},
        {GRAPH_TENSOR: np.frombuffer(request.content, np.uint8)},
        functools.partial(_play, session, wiring, output),
        notes,
    )


def _play(session: Any, wiring: Wiring, output: str, observations: np.ndarray) -> np.ndarray:
    """The source's actions over a whole phase, worked out apart from the step-by-step code that it checks."""
    types = {port.name: INPUT_TYPES[port.type] for port in session.get_inputs()}
    padding = "edge" if wiring.history_fill == "first" else "constant"
    padded = np.pad(observations, ((wiring.history - 1, 0), (0, 0)), padding)  # type: ignore[call-overload]
    feed = {state.name: np.zeros(state.shape) for state in wiring.states}
    actions = []
    for step in range(0, len(observations), wiring.chunk):
        window = padded[step : step + wiring.history]
        for port in wiring.observations:
            part, window = np.split(window, [port.size // wiring.history], axis=1)
            feed[port.name] = part.reshape(port.shape)
        names = [wiring.action.name, *(state.output for state in wiring.states)]
        chunk, *states = session.run(names, {name: value.astype(types[name]) for name, value in feed.items()})
        feed |= {state.name: value.reshape(state.shape) for state, value in zip(wiring.states, states, strict=True)}
        actions.extend(chunk.reshape(-1, wiring.action_size)[: wiring.chunk])
    played = np.array(actions[: len(observations)], float)
    return np.tanh(played) if output == "tanh" else played
