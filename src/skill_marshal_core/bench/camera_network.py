"""An untrained convolutional network, to drive a benchmark's episodes by their cameras."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import onnx
from onnx import helper

from skill_marshal_core.ecm.format import Ecm, parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.tasks.spec import Task

CHANNELS = (3, 16, 32, 32)


def camera_graph(task: Task, chunk: int, batch: int = 1) -> onnx.ModelProto:
    """For each camera, three convolutions of stride 2 and a dense layer. Their sum gives `chunk` actions."""
    rng, nodes, inputs = np.random.default_rng(0), list[onnx.NodeProto](), []
    shape = [batch, chunk, task.action_size]
    weights = [onnx.numpy_helper.from_array(np.array(shape), "shape")]

    def add(kind: str, source: str, *size: int, **attributes: list[int]) -> str:
        name = f"{kind}{len(nodes)}"
        if size:
            values = rng.normal(0, np.prod(size[1:] if kind == "Conv" else size[0]) ** -0.5, size)
            weights.append(onnx.numpy_helper.from_array(values.astype(np.float32), f"{name}.weight"))
        nodes.append(helper.make_node(kind, [source, *[f"{name}.weight"] * bool(size)], [name], **attributes))
        return name

    ends = []
    for name, camera in task.images.items():
        inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, 3, *camera.size]))
        last, size = name, np.array(camera.size)
        for before, after in pairwise(CHANNELS):
            last, size = (
                add("Relu", add("Conv", last, after, before, 3, 3, strides=[2, 2], pads=[1] * 4)),
                -(-size // 2),
            )
        ends.append(add("MatMul", add("Flatten", last), CHANNELS[-1] * size.prod(), chunk * task.action_size))
    nodes += [helper.make_node("Sum", ends, ["sum"]), helper.make_node("Reshape", ["sum", "shape"], ["action"])]
    output = helper.make_tensor_value_info("action", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "policy", inputs, [output], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def camera_network(task: Task, chunk: int) -> Ecm:
    """An ECM of `camera_graph`, which reads each of the task's cameras once in `chunk` steps."""
    images = [
        {"name": name, "feature": name, "shape": [1, 3, *camera.size], "pixels": camera.size, "axes": "tchw"}
        for name, camera in task.images.items()
    ]
    action = {"name": "action", "shape": [1, chunk, task.action_size]}
    header = {
        "format": 4,
        "task": task.name,
        "features": list(task.images),
        "output": "tanh",
        "images": {name: camera.model_dump(mode="json") for name, camera in task.images.items()},
        "onnx": {
            "observations": [],
            "images": images,
            "action": action,
            "action_size": task.action_size,
            "chunk": chunk,
        },
    }
    return parse_ecm(encode(header, {"onnx": np.frombuffer(camera_graph(task, chunk).SerializeToString(), np.uint8)}))
