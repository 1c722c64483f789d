"""Says what was assumed of a graph's images, since a mistake there shows only as a policy that does badly."""

from __future__ import annotations

from typing import Any

import numpy as np

from skill_marshal_core.ecm.graph import onnx_libraries
from skill_marshal_core.ecm.wiring import ImagePort, Wiring

_REARRANGING = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_BY_255 = {"Div": 255, "Mul": 1 / 255}


def describe_images(content: bytes, wiring: Wiring, types: dict[str, str]) -> list[str]:
    """The notes on each image input of the graph in `content`, given the `types` of its inputs."""
    notes = []
    for port in wiring.images:
        values = "as bytes from 0 to 255" if types[port.name] == "tensor(uint8)" else "as floats from 0 to 1"
        if port.scaled:
            mean, std = (", ".join(f"{value:g}" for value in each) for each in (port.mean, port.std))
            values += f", less ({mean}) and divided by ({std})"
        order = "first" if port.axes == "tchw" else "last"
        notes.append(
            f"{port.name} takes {port.feature}: {port.pixels[0]} by {port.pixels[1]} pixels, RGB, channels {order}, "
            f"{values}"
        )
        if port.frames > 1:
            filler = "the first one" if wiring.history_fill == "first" else "black"
            notes.append(
                f"{port.name} sees {port.frames} frames, oldest first and each with its colours together, with "
                f"{filler} in place of missing ones (see --history-fill)"
            )
        if types[port.name] != "tensor(uint8)" and not port.scaled and _divides_by_255(content, port):
            notes.append(
                f"the graph itself divides {port.name} by 255, as Stable-Baselines3 does, so it probably expects 0 to "
                "255 and would see only black; if so, pass --image-std 1/255"
            )
    return notes


def _divides_by_255(content: bytes, port: ImagePort) -> bool:
    onnx = onnx_libraries()[0]
    graph = onnx.ModelProto.FromString(content).graph
    constants: dict[str, Any] = {each.name: each for each in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    image = {port.name}
    for node in graph.node:
        if not image.intersection(node.input[:1]):
            continue
        if node.op_type in _REARRANGING:
            image.update(node.output)
        elif node.op_type in _BY_255 and (factor := constants.get(node.input[1])) and factor.data_type:
            return bool(np.allclose(onnx.numpy_helper.to_array(factor), _BY_255[node.op_type]))
    return False
