"""An ECM's network as a torch module, and the way back to a file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from pytorch_optimizer import SOAP

from skill_marshal_core.ecm.contract import FORMAT, Activation, Contract, Output
from skill_marshal_core.ecm.format import Ecm, encode_ecm, parse_ecm
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.action_range import action_range
from skill_marshal_core.tasks.spec import Task

MIN_INPUT_STD = 0.05
"""Keeps a feature that barely moves in training from magnifying noise."""
MIN_EIGENVALUE = 0.003
"""The same for whitening, which stretches no direction by more than 18 times."""


def optimiser(parameters: Iterable[torch.Tensor], learning_rate: float) -> torch.optim.Optimizer:
    """Makes the optimiser that both training methods use, SOAP (Vyas et al., 2024).

    Adam is far slower to fit fine structure, such as the turn to a cube's nearest face.
    """
    return SOAP(parameters, learning_rate, weight_decay=0.0, precondition_frequency=25)


class Network(torch.nn.Module):
    """A multilayer perceptron on a task's features. Calling it gives the last layer's raw output.

    It works from -1 to 1, which its ECM stretches onto the task's `range`.
    """

    mean: torch.Tensor
    std: torch.Tensor
    whitener: torch.Tensor

    def __init__(
        self,
        task: Task,
        features: Sequence[str],
        hidden: Sequence[int],
        activation: Activation = "relu",
        output: Output = "tanh",
        further_inputs: int = 0,
    ) -> None:
        """`further_inputs` are those that a subclass gives the first layer, after the state features."""
        super().__init__()
        self.task, self.features, self.activation, self.output = task, tuple(features), activation, output
        self.parent: str | None = None
        self.range = action_range(task)
        self.columns = task.layout.columns(name for name in features if name not in task.images)
        width = len(self.columns)
        sizes = [width + further_inputs, *hidden, task.action_size]
        self.layers = torch.nn.ModuleList(torch.nn.Linear(a, b) for a, b in pairwise(sizes))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.register_buffer("whitener", torch.eye(width))

    @classmethod
    def resume(cls, task: Task, ecm: Ecm) -> Network:
        """A network that starts as `ecm`, for fine-tuning."""
        task.check_fits(ecm, "the ECM to fine-tune")
        span = action_range(task)
        vectors = (ecm.output_scale, ecm.output_offset, ecm.output_min, ecm.output_max)
        stretches = np.allclose(vectors, (span.half, span.middle, *span))
        if not stretches or np.isfinite(ecm.input_clip).any() or ecm.contract.activation is None or ecm.graph:
            raise MarshalError(
                Code.BAD_FILE,
                "only a plain perceptron can be fine-tuned, with no ONNX graph, input clipping or action rescaling",
            )
        contract, hidden = ecm.contract, [len(bias) for _, bias in ecm.layers[:-1]]
        network = cls(task, contract.features, hidden, ecm.contract.activation, contract.output)
        network.parent = ecm.id
        network.mean, network.std = torch.tensor(ecm.input_mean).float(), torch.tensor(ecm.input_std).float()
        for layer, (weight, bias) in zip(network.layers, ecm.layers, strict=True):
            layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return network

    @torch.no_grad()
    def calibrate(self, inputs: np.ndarray, whiten: bool) -> None:
        """Scales the inputs to a sample (n, inputs). A network that starts as an ECM keeps its behaviour.

        Whitening brings out small differences of large features, such as the gap between a hand and a can.
        """
        if self.parent is None:
            self.mean[:] = torch.tensor(inputs.mean(axis=0))
            self.std[:] = torch.tensor(np.maximum(inputs.std(axis=0), MIN_INPUT_STD))
        if whiten:
            scaled = (torch.tensor(inputs).to(self.mean) - self.mean) / self.std
            values, vectors = torch.linalg.eigh(torch.atleast_2d(scaled.T.double().cov()))
            self.whitener[:] = vectors * (values + MIN_EIGENVALUE).rsqrt() @ vectors.T
            if self.parent is not None:
                self.layers[0].weight[:] = self.layers[0].weight @ self.whitener.inverse()

    def shrink(self, pictures: Mapping[str, np.ndarray]) -> list[torch.Tensor]:
        """What `forward` takes after its inputs, of the bytes (n, height, width, 3) of each image feature."""
        return []

    def scale(self, inputs: torch.Tensor) -> torch.Tensor:
        return (inputs - self.mean) / self.std @ self.whitener

    def trunk(self, scaled: torch.Tensor) -> torch.Tensor:
        """The hidden layers' output, which the last layer reads."""
        activation = getattr(torch.nn.functional, self.activation)
        for index in range(len(self.layers) - 1):
            scaled = activation(self.layers[index](scaled))
        return scaled

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.layers[-1](self.trunk(self.scale(inputs)))

    @torch.no_grad()
    def export(self, label: str, provenance: Mapping[str, object]) -> Ecm:
        """Makes the ECM, with every term of control spelled out."""
        parent = {"fine_tuned_from": self.parent} if self.parent else {}
        terms = {"task": self.task.name, "features": self.features, "output": self.output, "label": label}
        record = {**provenance, **parent, "task_id": self.task.id, "torch": str(torch.__version__)}
        return parse_ecm(self._encode({**terms, **self.task.control_terms, "provenance": record}))

    def _encode(self, terms: Mapping[str, Any]) -> bytes:
        """The file, with these keys in its contract. The whitening is folded into the first layer."""
        number = FORMAT if not self.range.tensors else 3 if np.abs(self.range).max() > 1 else 2
        contract = Contract(format=number, activation=self.activation, **terms)
        tensors = {f"layers.{name}": value for name, value in self.layers.state_dict().items()}
        tensors["layers.0.weight"] = tensors["layers.0.weight"] @ self.whitener.T
        tensors |= {"input_mean": self.mean, "input_std": self.std}
        return encode_ecm(contract, {name: value.cpu().numpy() for name, value in tensors.items()} | self.range.tensors)
