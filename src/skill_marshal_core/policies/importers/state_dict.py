"""Imports the state dict of a multilayer perceptron, alone or inside a checkpoint."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any

import numpy as np

from skill_marshal_core.ecm.save_ecm import NO_CAMERAS
from skill_marshal_core.errors import Code, unknown
from skill_marshal_core.policies.importers.source import Request, Source
from skill_marshal_core.policies.importers.weights import read_weights

_KIND = "a PyTorch state dict"
_EXPLORATION = re.compile(r"(^|[._])log_?std($|\.)")
_OPTIMISER = re.compile(r"(^|\.)state\.\d+\.")
_AUTHORS_LAYOUT = re.compile(r"ecm_\w+\.state_dict\.net\.\d+")


def read_state_dict(request: Request) -> Source:
    """Reads a checkpoint's linear layers, in the file's order, as one network."""
    options = request.options
    options.allow_only(_KIND, "key", "activation", "output_activation")
    tensors = _select(read_weights(request.content, request), request)
    names = _layer_names(tensors, request)
    weights = [tensors[f"{name}weight"].float() for name in names]
    biases = [tensors.get(f"{name}bias", w.new_zeros(len(w))).float() for name, w in zip(names, weights, strict=True)]
    request.check_sizes(weights[0].shape[1], len(weights[-1]))

    activation, output = options.activation or "relu", options.output_activation or "tanh"
    names = [name.rstrip(".") for name in names]
    notes = [f"the layers are {', '.join(names)}"]
    if not (options.activation and options.output_activation) and not _AUTHORS_LAYOUT.fullmatch(names[0]):
        notes.append(
            f"a state dict does not name its activations: {activation} between layers and {output} at the end were "
            "used; see --activation and --output-activation"
        )

    def reference(observations: np.ndarray) -> np.ndarray:
        import torch

        x = torch.from_numpy(observations).float()
        for number, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            x = torch.nn.functional.linear(getattr(torch.nn.functional, activation)(x) if number else x, weight, bias)
        return (x.tanh() if output == "tanh" else x).numpy()

    converted = {
        f"layers.{number}.{part}": tensor.numpy()
        for part, group in (("weight", weights), ("bias", biases))
        for number, tensor in enumerate(group)
    }
    return Source(_KIND, {"activation": activation, "output": output}, converted, reference, notes)


def _select(tensors: dict[str, Any], request: Request) -> dict[str, Any]:
    """The tensors under `--key`, in its order, without those that only training uses."""
    tensors = {name: t for name, t in tensors.items() if not _EXPLORATION.search(name) and not _OPTIMISER.search(name)}
    if not tensors:
        raise request.refusal("it holds no tensors")
    if request.options.key is None:
        return tensors
    chosen: dict[str, Any] = {}
    for key in (part.strip() for part in request.options.key.split(",")):
        found = {name: t for name, t in tensors.items() if name.startswith((f"{key}.", f"ecm_{key}."))}
        if not found:
            raise request.refusal(unknown("key", key, _keys(tensors)), Code.BAD_PARAMETER)
        chosen |= found
    return chosen


def _layer_names(tensors: dict[str, Any], request: Request) -> list[str]:
    """What comes before `weight` in the name of each linear layer, once they are known to form one chain."""
    pick = f"pick the policy's layers with --key, from {', '.join(_keys(tensors))}"
    if images := [name for name, tensor in tensors.items() if tensor.ndim > 3]:
        raise request.refusal(f"{images[0]} is a convolution over images: {NO_CAMERAS}")
    names = [n.removesuffix("weight") for n, t in tensors.items() if n.endswith("weight") and t.ndim == 2 and t.numel()]
    known = {f"{name}{part}" for name in names for part in ("weight", "bias")}
    if strays := [name for name, tensor in tensors.items() if name not in known or not tensor.is_floating_point()]:
        raise request.refusal(f"{strays[0]} is no part of a linear layer; export the policy to ONNX, or {pick}")
    if len({name.split(".")[0] for name in names if _AUTHORS_LAYOUT.match(name)}) > 1:
        raise request.refusal(f"it holds several skills; {pick}", Code.BAD_PARAMETER)
    for before, after in pairwise(names):
        if tensors[f"{after}weight"].shape[1] != len(tensors[f"{before}weight"]):
            raise request.refusal(f"{after}weight does not follow on from {before}weight; {pick}")
    return names


def _keys(tensors: dict[str, Any]) -> list[str]:
    """The names at the first level where the tensors' names part ways."""
    paths = [name.split(".") for name in tensors]
    depth = next((d for d in range(1, len(paths[0])) if len({tuple(path[:d]) for path in paths}) > 1), 1)
    return list(dict.fromkeys(".".join(path[:depth]) for path in paths))[:20]
