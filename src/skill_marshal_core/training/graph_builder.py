"""Writes an ONNX graph node by node, so that its weights keep their names and the same weights give the same bytes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skill_marshal_core.ecm.graph import onnx_libraries


class GraphBuilder:
    """A graph of floats under construction. Its nodes may read the `weights` by their names."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._onnx, self._weights = onnx_libraries()[0], weights
        self._nodes: list[Any] = []

    def add(self, operator: str, *operands: str, **attributes: object) -> str:
        """Adds a node, and returns the name of its result."""
        result = f"x{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, operands, [result], **attributes))
        return result

    def finish(self, inputs: Mapping[str, Sequence[int]], output: str, shape: Sequence[int]) -> bytes:
        """The model, with the shapes of its `inputs`, and the last node's result as its `output`."""
        onnx, helper = self._onnx, self._onnx.helper
        self._nodes[-1].output[0] = output
        read = {name for node in self._nodes for name in node.input}
        weights = [onnx.numpy_helper.from_array(array, name) for name, array in self._weights.items() if name in read]
        *given, result = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)
            for name, sizes in {**inputs, output: shape}.items()
        )
        graph = helper.make_graph(self._nodes, "policy", given, [result], weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())
