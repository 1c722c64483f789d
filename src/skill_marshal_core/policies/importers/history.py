"""Policies that read several observations at once: how those are laid out, and a graph for a plain network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skill_marshal_core.ecm.graph import onnx_libraries
from skill_marshal_core.ecm.tensors import GRAPH_TENSOR
from skill_marshal_core.ecm.wiring import Wiring
from skill_marshal_core.errors import Code
from skill_marshal_core.policies.importers.source import Request, Source
from skill_marshal_core.policies.importers.statistics import normalise
from skill_marshal_core.schema import validate


def windows(observations: np.ndarray, wiring: Wiring) -> list[np.ndarray]:
    """The history (history, inputs) at each step of a phase, for its observations (steps, inputs)."""
    filler = observations[0] if wiring.history_fill == "first" else np.zeros_like(observations[0])
    padded = np.vstack([*[filler] * (wiring.history - 1), observations])
    return [padded[step : step + wiring.history] for step in range(len(observations))]


def flatten(window: np.ndarray, terms: Sequence[int]) -> np.ndarray:
    """A history as one vector: every step of one term, then of the next. `terms` are their sizes; none is one term."""
    return np.concatenate([part.ravel() for part in np.split(window, np.cumsum(terms, dtype=int)[:-1], axis=1)])


def term_columns(terms: Sequence[int], history: int) -> np.ndarray:
    """For each value of a history that is laid out term by term, its place in one that is laid out step by step."""
    term_of = np.tile(np.repeat(np.arange(len(terms)), terms), history)
    return np.argsort(term_of, kind="stable").astype(np.int64)


def describe_history(wiring: Wiring, request: Request) -> list[str]:
    """The notes on how a history is taken to be laid out. It refuses `--history-order` where there is no history."""
    order = request.options.history_order
    if wiring.history == 1:
        if order and not request.options.history:
            raise request.refusal("--history-order needs --history", Code.BAD_PARAMETER)
        return []
    filler = "the first one" if wiring.history_fill == "first" else "zeros"
    layout = "feature by feature" if order == "term" else "step by step (see --history-order)"
    return [f"it sees {wiring.history} observations, {layout}, oldest first, with {filler} in place of missing ones"]


def add_history(source: Source, request: Request) -> Source:
    """Turns a plain network that reads a history into a graph, the only kind of ECM that is given one.

    Statistics that cover the whole history go into the graph. Those of one observation are left to the ECM.
    """
    options = request.options
    ports = {
        "observations": [{"name": "obs", "shape": [1, request.stacked_width]}],
        "action": {"name": "actions", "shape": [1, request.action_size]},
        "action_size": request.action_size,
        "history": options.history or 1,
        "history_fill": options.history_fill or "first",
    }
    wiring = validate(Wiring, ports, f"{request.path} cannot be imported", Code.CONTRACT_MISMATCH)
    notes = describe_history(wiring, request)
    if wiring.history == 1:
        return source
    groups = list(source.inputs.values()) or [list(request.features)]
    sizes = [[request.features[name] for name in names] for names in groups]
    terms = [size for group in sizes for size in (group if options.history_order == "term" else [sum(group)])]
    inner = {name: vector for name, vector in source.statistics.items() if len(vector) > request.width}
    graph = _graph(source, term_columns(terms, wiring.history), inner, request.action_size)

    def reference(observations: np.ndarray) -> np.ndarray:
        stacked = np.array([flatten(window, terms) for window in windows(observations, wiring)])
        return source.reference(normalise(stacked, inner))

    outputs = {name: vector for name, vector in source.tensors.items() if name.startswith("output_")}
    return replace(
        source,
        header={"output": source.header["output"], GRAPH_TENSOR: wiring.model_dump()},
        tensors={GRAPH_TENSOR: np.frombuffer(graph, np.uint8), **outputs},
        reference=reference,
        notes=source.notes + notes,
        statistics={} if inner else source.statistics,
    )


def _graph(source: Source, columns: np.ndarray, statistics: dict[str, np.ndarray], actions: int) -> bytes:
    onnx = onnx_libraries()[0]
    helper, types = onnx.helper, onnx.TensorProto
    nodes: list[Any] = []
    constants: list[Any] = []

    def then(operator: str, *arrays: np.ndarray, **attributes: int) -> None:
        named = [onnx.numpy_helper.from_array(each, f"c{len(constants) + i}") for i, each in enumerate(arrays)]
        operands = [nodes[-1].output[0] if nodes else "obs", *(each.name for each in named)]
        constants.extend(named)
        nodes.append(helper.make_node(operator, operands, [f"x{len(nodes)}"], **attributes))

    then("Gather", columns, axis=1)
    if statistics:
        then("Sub", statistics["input_mean"].astype(float))
        then("Div", statistics["input_std"].astype(float))
    if "input_clip" in statistics:
        then("Min", statistics["input_clip"].astype(float))
        then("Max", -statistics["input_clip"].astype(float))
    then("Cast", to=types.FLOAT)
    for number in range(sum(name.endswith(".weight") for name in source.tensors)):
        if number:
            then(source.header["activation"].capitalize())
        then("Gemm", source.tensors[f"layers.{number}.weight"], source.tensors[f"layers.{number}.bias"], transB=1)
    nodes[-1].output[0] = "actions"
    given = helper.make_tensor_value_info("obs", types.DOUBLE, [1, len(columns)])
    result = helper.make_tensor_value_info("actions", types.FLOAT, [1, actions])
    graph = helper.make_graph(nodes, "policy", [given], [result], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
