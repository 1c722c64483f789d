"""Picks the chain of linear layers that is the policy, among all that a checkpoint holds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from skill_marshal_core.ecm.save_ecm import NO_CAMERAS
from skill_marshal_core.errors import Code, unknown
from skill_marshal_core.policies.importers.layouts import Actor, find_actors
from skill_marshal_core.policies.importers.source import Request
from skill_marshal_core.policies.importers.weights import is_tensor

AUTHORS_LAYOUT = re.compile(r"ecm_\w+\.state_dict\.net\.\d+")
_WRAPPED = re.compile(r"(?<![^.])(_orig_mod|module)\.")


class Chain(NamedTuple):
    """The policy's layers in order, each named by what comes before `weight`.

    Attributes:
        actor: The library's actor that they are, if they are one.
        spare: The tensors of other layers, which `--key` leaves out and which cannot feed the first.
    """

    layers: list[str]
    actor: Actor | None
    spare: set[str]


def unwrapped(name: str) -> str:
    """A name without the parts that `torch.compile` and `DistributedDataParallel` add."""
    return _WRAPPED.sub("", name)


def under(key: str, names: Iterable[str]) -> list[str]:
    """The `names` that are `key` or lie beneath it."""
    start = unwrapped(f"{key.strip()}.")
    return [name for name in names if f"{name}.".startswith((start, f"ecm_{start}"))]


def find_chain(entries: Mapping[str, Any], names: list[str], request: Request) -> Chain:
    """The actor of a known library, or else the layers under `--key` in its order, or else all in the file's order.

    Args:
        entries: The checkpoint's values, without those that only training uses.
        names: All of the checkpoint's names.
    """
    tensors = {name: value for name, value in entries.items() if is_tensor(value)}
    if not tensors:
        raise request.refusal("it holds no tensors")
    every = [name.removesuffix("weight") for name, tensor in tensors.items() if _is_layer(name, tensor)]
    chosen = _select(tensors, every, request)
    if images := [name for name, tensor in chosen.items() if tensor.ndim > 3]:
        raise request.refusal(f"{images[0]} is a convolution over images: {NO_CAMERAS}")
    picked = [name.removesuffix("weight") for name, tensor in chosen.items() if _is_layer(name, tensor)]
    if not picked:
        raise request.refusal(f"{next(iter(chosen))} is no part of a linear layer; export the policy to ONNX")

    actors = [actor for actor in find_actors(every, names) if set(actor.layers) <= set(picked)]
    pick = f"pick the policy's layers with --key, from {', '.join(_keys(picked))}"
    if len(actors) > 1 or len({name.split(".")[0] for name in picked if AUTHORS_LAYOUT.match(name)}) > 1:
        raise request.refusal(f"it holds several skills; {pick}", Code.BAD_PARAMETER)
    layers = [name for name in picked if not actors or name in actors[0].layers]
    for before, after in pairwise(layers):
        if tensors[f"{after}weight"].shape[1] != len(tensors[f"{before}weight"]):
            way = "export the policy to ONNX" if actors else f"{pick}, with commas between several"
            raise request.refusal(f"{after}weight does not follow on from {before}weight; {way}")

    inputs, ends = tensors[f"{layers[0]}weight"].shape[1], {_module(name): name for name in every}.values()
    feeders = [name for name in ends if len(tensors[f"{name}weight"]) == inputs and not AUTHORS_LAYOUT.match(name)]
    spare = {f"{name}{part}" for name in set(every) - {*picked, *feeders} for part in ("weight", "bias")}
    return Chain(layers, actors[0] if actors else None, spare)


def _is_layer(name: str, tensor: Any) -> bool:
    return bool(name.endswith("weight") and tensor.ndim == 2 and tensor.numel() and tensor.is_floating_point())


def _module(layer: str) -> str:
    """The name of the `nn.Sequential` that a layer is in, or else its own."""
    return re.sub(r"\.\d+\.$", "", layer)


def _select(tensors: dict[str, Any], layers: list[str], request: Request) -> dict[str, Any]:
    if request.options.key is None:
        return tensors
    chosen: dict[str, Any] = {}
    for key in request.options.key.split(","):
        if not (found := under(key, tensors)):
            deeper = [*_keys(layers), *map(_module, layers)] if layers else tensors
            choices = list(dict.fromkeys(name.rstrip(".") for name in deeper))[:20]
            raise request.refusal(f"--key: {unknown('key', key.strip(), choices)}", Code.BAD_PARAMETER)
        chosen |= {name: tensors[name] for name in found}
    return chosen


def _keys(layers: list[str]) -> list[str]:
    """The names at the first level where the layers' names part ways, so that each picks fewer of them."""
    paths = [name.rstrip(".").split(".") for name in layers]
    depth = next((d for d in range(1, len(paths[0]) + 1) if len({tuple(path[:d]) for path in paths}) > 1), None)
    return list(dict.fromkeys(".".join(path[:depth]) for path in paths))[:20]
