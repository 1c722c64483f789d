"""Imports the state dict of a multilayer perceptron, alone or inside a checkpoint."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from skill_marshal_core.errors import Code, unknown
from skill_marshal_core.policies.importers.inputs import match_keys
from skill_marshal_core.policies.importers.layers import AUTHORS_LAYOUT, Chain, find_chain, under, unwrapped
from skill_marshal_core.policies.importers.layouts import Actor
from skill_marshal_core.policies.importers.leftovers import check_leftovers, without_training_state
from skill_marshal_core.policies.importers.source import HISTORY_OPTIONS, Request, Source
from skill_marshal_core.policies.importers.statistics import as_statistics, statistics_beside
from skill_marshal_core.policies.importers.weights import is_tensor, read_checkpoint

_KIND = "a PyTorch state dict"
_DICT_KEY = "shape_metadata.all_shapes."
"""Where robomimic lists the keys of its observation, in the order that its networks join them."""


def read_state_dict(request: Request) -> Source:
    """Reads a checkpoint's linear layers as one network, with the normaliser and action range of a known library."""
    request.options.allow_only(_KIND, "key", "activation", "output_activation", "ignore", "input", *HISTORY_OPTIONS)
    everything = _read(request)
    entries = without_training_state(_without_ignored(everything, request))
    chain = find_chain(entries, list(everything), request)
    actor, first = chain.actor, chain.layers[0]
    weights = [entries.pop(f"{name}weight").float() for name in chain.layers]
    biases = [_take_bias(entries, name, weight) for name, weight in zip(chain.layers, weights, strict=True)]
    notes = [f"the layers are {', '.join(name.rstrip('.') for name in chain.layers)}"]
    statistics, bounds = {}, {}
    if actor:
        means = _count_means(actor, len(weights[-1]), everything, request)
        weights[-1], biases[-1] = weights[-1][:means], biases[-1][:means]
        statistics = _take_statistics(actor, entries, request, notes)
        bounds = _take_range(actor, entries, request, notes)
    if AUTHORS_LAYOUT.match(first):
        entries = {name: v for name, v in entries.items() if under(name.split(".")[0], [first]) or name[:4] != "ecm_"}
    notes += check_leftovers(entries, first, chain.spare, request)
    request.check_sizes(weights[0].shape[1], len(weights[-1]))
    if not (statistics or request.options.settles_normalisation) and (beside := statistics_beside(request.path)):
        raise request.refusal(f"{beside[0]} lies beside it; give its statistics with --normalise, or --no-normalise")
    shapes = {name.removeprefix(_DICT_KEY): _numbers(v) for name, v in entries.items() if name.startswith(_DICT_KEY)}
    keys = {key: int(np.nan_to_num(shape.prod())) for key, shape in shapes.items()}
    activation, output = _activations(chain, request, notes)

    def reference(observations: np.ndarray) -> np.ndarray:
        import torch

        x = torch.from_numpy(observations).float()
        for number, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            x = torch.nn.functional.linear(getattr(torch.nn.functional, activation)(x) if number else x, weight, bias)
        y = (x.tanh() if output == "tanh" else x).numpy()
        return np.asarray(bounds.get("output_offset", 0) + bounds.get("output_scale", 1) * y)

    converted = {
        f"layers.{number}.{part}": tensor.numpy()
        for part, group in (("weight", weights), ("bias", biases))
        for number, tensor in enumerate(group)
    }
    header = {"activation": activation, "output": output}
    return Source(_KIND, header, converted | bounds, reference, notes, match_keys(keys, request), statistics)


def _read(request: Request) -> dict[str, Any]:
    saved = read_checkpoint(request.content, request)
    entries = {unwrapped(name): value for name, value in saved.items()}
    if len(entries) < len(saved):
        raise request.refusal("it holds the same names with and without 'module' or '_orig_mod'; save one of them")
    return entries


def _without_ignored(entries: dict[str, Any], request: Request) -> dict[str, Any]:
    ignored = set()
    for key in request.options.ignore:
        if not (found := under(key, entries)):
            raise request.refusal(f"--ignore: {unknown('tensor', key, list(entries)[:20])}", Code.BAD_PARAMETER)
        ignored.update(found)
    return {name: value for name, value in entries.items() if name not in ignored}


def _take_bias(entries: dict[str, Any], layer: str, weight: Any) -> Any:
    """Takes a layer's bias out of `entries`. Anything else of that name stays, to be refused."""
    bias = entries.get(f"{layer}bias")
    fits = bias is not None and is_tensor(bias) and bias.shape == weight.shape[:1]
    return entries.pop(f"{layer}bias").float() if fits else weight.new_zeros(len(weight))


def _count_means(actor: Actor, outputs: int, entries: dict[str, Any], request: Request) -> int:
    """How many of the last layer's outputs, from the first on, are the means of the actions."""
    head = actor.layout.head
    own_spread = any(re.search(r"(^|\.)(log_)?std(_param)?$", name) for name in entries)
    doubled = outputs == 2 * request.action_size and not own_spread
    if head == "unsure" and doubled:
        raise request.refusal(
            "its last layer gives two values for each action, and the file does not say whether they are a Gaussian's "
            "or a Beta distribution's; export the policy to ONNX"
        )
    return outputs // 2 if head == "pair" or (head == "either" and doubled) else outputs


def _take_statistics(
    actor: Actor, entries: dict[str, Any], request: Request, notes: list[str]
) -> dict[str, np.ndarray]:
    """Takes the library's normalisers out of `entries`, and gives the actor's as `input_*` vectors."""
    kind, found = actor.layout.normaliser, {}
    if kind is None:
        return {}
    for place in (f"{actor.root}{place}" for place in actor.layout.places):
        if {f"{place}.{kind.mean}", f"{place}.{kind.spread}"} <= entries.keys():
            found[place] = [_numbers(entries.pop(f"{place}.{name}")) for name in (kind.mean, kind.spread)]
            for name in kind.unused:
                entries.pop(f"{place}.{name}", None)
    if not found:
        return {}
    place, (mean, spread) = next(iter(found.items()))
    if request.options.settles_normalisation:
        notes.append(f"left out, as you said how it normalises: {place}")
        return {}
    notes.append(f"observations are normalised with {place}, as {actor.layout.library} does: {kind.formula}")
    with np.errstate(invalid="ignore"):
        given = {"mean": mean, "std": kind.divisor(spread)} | ({"clip": np.array(kind.clip)} if kind.clip else {})
    if mean.size % request.width == 0:
        request.check_sizes(mean.size, request.action_size)
    try:
        return as_statistics(given, request.width, request.options.history or 1)
    except ValueError as error:
        raise request.refusal(f"its normaliser {place} {error}", Code.CONTRACT_MISMATCH) from None


def _take_range(actor: Actor, entries: dict[str, Any], request: Request, notes: list[str]) -> dict[str, np.ndarray]:
    """Takes the scale and offset of the actions out of `entries`, and gives them as `output_*` vectors."""
    names = [f"{actor.root}{name}" for name in actor.layout.action_range]
    if not names or any(
        name not in entries or _numbers(entries[name]).size not in (1, request.action_size) for name in names
    ):
        return {}
    scale, offset = (np.resize(_numbers(entries.pop(name)), request.action_size) for name in names)
    if (scale == 1).all() and not offset.any():
        return {}
    notes.append(f"actions are scaled and shifted by {' and '.join(names)}; --ignore both for a range of [-1, 1]")
    return {"output_scale": scale, "output_offset": offset}


def _numbers(value: Any) -> np.ndarray:
    return np.array(value.double().numpy() if is_tensor(value) else value, float).ravel()


def _activations(chain: Chain, request: Request, notes: list[str]) -> tuple[str, str]:
    """What comes between the layers, and what ends them. A state dict records neither."""
    activation, output = request.options.activation, request.options.output_activation
    if chain.actor is None:
        if not (activation and output) and not AUTHORS_LAYOUT.match(chain.layers[0]):
            notes.append(
                f"a state dict does not name its activations: {activation or 'relu'} between layers and "
                f"{output or 'tanh'} at the end were used; see --activation and --output-activation"
            )
        return activation or "relu", output or "tanh"
    layout = chain.actor.layout
    activation, output = activation or layout.activation, output or layout.output
    if activation is None or output is None:
        flags = ["--activation (relu, tanh or elu)"] * (not activation) + ["--output-activation"] * (not output)
        cause = f"a checkpoint of {layout.library} does not name its activations; pass {' and '.join(flags)}"
        raise request.refusal(f"{cause}, as in the training's settings", Code.BAD_PARAMETER)
    notes.append(f"it is read as a checkpoint of {layout.library}: {activation} between layers, {output} at the end")
    notes += [layout.caution] if layout.caution else []
    return activation, output
