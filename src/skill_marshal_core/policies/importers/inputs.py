"""Shares the task's features among a policy's named inputs: an ONNX graph's, or the keys of a Dict observation."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import accumulate, pairwise, permutations

from skill_marshal_core.errors import BadArgumentError, Code, MarshalError, unknown
from skill_marshal_core.policies.importers.source import Options, Request

_MOST_BY_SIZE = 6


def mapped_inputs(options: Options) -> dict[str, list[str]]:
    """The features that `--input` gives each input, unchecked. It serves a source that does not list its inputs."""
    inputs: dict[str, list[str]] = {}
    for text in options.input:
        name, _, listed = (part.strip() for part in text.partition("="))
        features = re.findall(r"[^,\s]+", listed)
        if not name or not features:
            raise BadArgumentError(f"--input takes NAME=FEATURE, not '{text}'")
        inputs.setdefault(name, []).extend(features)
    return inputs


def stated_inputs(names: Collection[str], request: Request) -> tuple[dict[str, list[str]], list[str]]:
    """The features of each input that `--input` maps or that is named after one, and the features that are left."""

    def refusal(cause: str) -> MarshalError:
        return request.refusal(f"--input takes NAME=FEATURE: {cause}", Code.BAD_PARAMETER)

    inputs: dict[str, list[str]] = {}
    rest = list(request.names)
    for name, listed in mapped_inputs(request.options).items():
        if name not in names:
            raise refusal(unknown("input", name, names))
        for feature in listed:
            if feature not in request.names:
                raise refusal(f"it must be among --features: {unknown('feature', feature, request.names)}")
            if feature not in rest:
                raise refusal(f"'{feature}' is given twice")
            rest.remove(feature)
            inputs.setdefault(name, []).append(feature)
    inputs |= {name: [name] for name in rest if name in names and name not in inputs}
    return inputs, [feature for feature in rest if inputs.get(feature) != [feature]]


def match_keys(sizes: Mapping[str, int], request: Request) -> dict[str, list[str]]:
    """The features of each key of a Dict observation, in the order of `sizes`, which gives each key's values.

    Raises:
        MarshalError: More than one key is neither mapped nor named after a feature, or a size differs.
    """
    if not sizes:
        if request.options.input:
            raise request.refusal("--input does not apply, as it reads one vector with no name", Code.BAD_PARAMETER)
        return {}
    inputs, rest = stated_inputs(sizes, request)
    if len(sizes) - len(inputs) != bool(rest):
        raise ask_for_inputs(sizes, request)
    inputs = {key: inputs.get(key, rest) for key in sizes}
    for key, names in inputs.items():
        given = sum(request.features[name] for name in names) * (request.options.history or 1)
        if given != sizes[key]:
            cause = f"its '{key}' has {sizes[key]} values, but the task gives {given} for {', '.join(names)}"
            raise request.refusal(cause, Code.CONTRACT_MISMATCH)
    return inputs


def fill_in_order(sizes: Mapping[str, int], features: list[str], request: Request) -> dict[str, list[str]]:
    """Gives each input the next of the `features` until it is full.

    Raises:
        MarshalError: A feature would be split, or the inputs could be filled in another order too.
    """
    edges = [0, *accumulate(request.features[name] for name in features)]
    orders = permutations(sizes) if len(sizes) <= _MOST_BY_SIZE else ()
    if [order for order in orders if set(accumulate(sizes[name] for name in order)) <= set(edges)] != [tuple(sizes)]:
        raise ask_for_inputs(sizes, request)
    cuts = pairwise(edges.index(edge) for edge in (0, *accumulate(sizes.values())))
    return {name: features[start:end] for name, (start, end) in zip(sizes, cuts, strict=True)}


def ask_for_inputs(sizes: Mapping[str, object], request: Request) -> MarshalError:
    """The error to raise when only the user can say which features go to which input."""
    taken, given = (", ".join(f"{name} {size}" for name, size in each.items()) for each in (sizes, request.features))
    return request.refusal(
        f"it reads {taken}, and does not say how those take the features ({given}); pass --input NAME=FEATURE for "
        "all but one, with commas between several features",
        Code.CONTRACT_MISMATCH,
    )
