"""A network that reads cameras, and the ONNX skill that it becomes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch

from skill_marshal_core.ecm.contract import Output
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.graph import onnx_libraries
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.ecm.summary import summarise
from skill_marshal_core.ecm.tensors import GRAPH_TENSOR
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.spec import Task
from skill_marshal_core.training.eye import KEYPOINTS, Eye
from skill_marshal_core.training.graph_builder import GraphBuilder
from skill_marshal_core.training.network import Network


class CameraNetwork(Network):
    """A perceptron on the state features and on the keypoints that an `Eye` finds in each image."""

    def __init__(self, task: Task, features: Sequence[str], hidden: Sequence[int], output: Output = "linear") -> None:
        self.images = {name: task.images[name] for name in features if name in task.images}
        super().__init__(task, features, hidden, "relu", output, 2 * KEYPOINTS * len(self.images))
        self.eyes = torch.nn.ModuleList(Eye(camera.size) for camera in self.images.values())

    @classmethod
    def resume(cls, task: Task, ecm: Ecm) -> CameraNetwork:
        """A network that starts as `ecm`, which must be one that this class exported."""
        task.check_fits(ecm, "the ECM to fine-tune")
        refusal = MarshalError(Code.BAD_FILE, "a camera skill can be fine-tuned only if 'skill-marshal train' made it")
        if ecm.graph is None:
            raise refusal
        onnx = onnx_libraries()[0]
        stored = onnx.ModelProto.FromString(ecm.graph.content).graph.initializer
        try:
            weights = {each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in stored}
            widths = [len(bias) for name, bias in weights.items() if name.startswith("layers.") and "bias" in name]
            network = cls(task, ecm.contract.features, widths[:-1], ecm.contract.output)
            weights |= {"mean": torch.tensor(ecm.input_mean), "std": torch.tensor(ecm.input_std)}
            network.load_state_dict(weights, strict=False)
        except (RuntimeError, TypeError):
            raise refusal from None
        if summarise(network.export("", {})).fingerprint != summarise(ecm).fingerprint:
            raise refusal
        network.parent = ecm.id
        return network

    def calibrate(self, inputs: np.ndarray, whiten: bool) -> None:
        if self.parent is None and len(self.columns):
            super().calibrate(inputs, whiten)

    def shrink(self, pictures: Mapping[str, np.ndarray]) -> list[torch.Tensor]:
        return [cast(Eye, eye).shrink(pictures[name]) for name, eye in zip(self.images, self.eyes, strict=True)]

    def forward(self, inputs: torch.Tensor, *pictures: torch.Tensor) -> torch.Tensor:
        keypoints = [eye(picture) for eye, picture in zip(self.eyes, pictures, strict=True)]
        return self.layers[-1](self.trunk(torch.cat([self.scale(inputs), *keypoints], dim=1)))

    def _encode(self, terms: Mapping[str, Any]) -> bytes:
        weights = {name: value.numpy() for name, value in self.state_dict().items()}
        graph, action = GraphBuilder(weights), [1, self.task.action_size]
        state = {"state": [1, len(self.columns)]} if len(self.columns) else {}
        shapes = {name: [1, 3, *camera.size] for name, camera in self.images.items()}
        parts = [graph.add("MatMul", name, "whitener") for name in state]
        parts += [cast(Eye, self.eyes[n]).write(graph, name, f"eyes.{n}") for n, name in enumerate(self.images)]
        values = graph.add("Concat", *parts, axis=1)
        for number in range(len(self.layers)):
            values = graph.add("Relu", values) if number else values
            values = graph.add("Gemm", values, f"layers.{number}.weight", f"layers.{number}.bias", transB=1)
        wiring = {
            "observations": [{"name": name, "shape": shape} for name, shape in state.items()],
            "images": [
                {"name": name, "feature": name, "shape": shape, "pixels": shape[2:], "axes": "tchw", **Eye.scaling()}
                for name, shape in shapes.items()
            ],
            "action": {"name": "actions", "shape": action},
            "action_size": self.task.action_size,
        }
        tensors = {GRAPH_TENSOR: np.frombuffer(graph.finish(state | shapes, "actions", action), np.uint8)}
        tensors |= {"input_mean": weights["mean"], "input_std": weights["std"]} if state else {}
        images = {name: camera.model_dump(mode="json") for name, camera in self.images.items()}
        return encode({"format": 4, **terms, "images": images, GRAPH_TENSOR: wiring}, tensors | self.range.tensors)
