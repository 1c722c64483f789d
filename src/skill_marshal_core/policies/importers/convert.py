"""Recognises a policy's file by its content, converts it, and checks the ECM against it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skill_marshal_core.ecm.format import Ecm, parse_ecm
from skill_marshal_core.ecm.save_ecm import NO_CAMERAS, TOLERANCE, encode, sample_inputs
from skill_marshal_core.ecm.tensors import GRAPH_TENSOR
from skill_marshal_core.errors import Code
from skill_marshal_core.policies.importers.history import add_history
from skill_marshal_core.policies.importers.onnx_file import read_onnx
from skill_marshal_core.policies.importers.sample_images import sample_image
from skill_marshal_core.policies.importers.sb3 import read_sb3
from skill_marshal_core.policies.importers.source import Imported as Imported
from skill_marshal_core.policies.importers.source import Request, Source
from skill_marshal_core.policies.importers.state_dict import read_state_dict
from skill_marshal_core.policies.importers.statistics import add_statistics, normalise
from skill_marshal_core.policies.importers.torchscript import refuse_torchscript
from skill_marshal_core.policies.importers.weights import open_zip
from skill_marshal_core.policies.importers.wide_actions import NARROW, widen
from skill_marshal_core.policies.importers.zoo import follow_run
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.policies.surroundings import Surroundings
from skill_marshal_core.schema import digest

SAMPLES = 256
IMAGE_RUNS = 16
"""A network that reads images is slow, and is checked on this many of its runs."""
_EXPECTED = "expected a Stable-Baselines3 zip, an ONNX file or a PyTorch state dict"


def convert(request: Request, terms: Mapping[str, Any]) -> Imported:
    """Converts a policy's file into an ECM, and checks that both give the same actions.

    Args:
        terms: The keys of the contract that the caller settles, `task` among them.

    Raises:
        MarshalError: The file cannot be imported, or the actions differ by more than `TOLERANCE`.
    """
    source = _read(request)
    if request.action_range:
        source = widen(source, request, *request.action_range, "impedance_mode" in terms.get("action_options", ()))
    states = iter([name for names in source.inputs.values() for name in names] or request.features)
    features = [name if name in request.images else next(states) for name in request.names]
    statistics = source.statistics
    provenance = {"imported_from": request.path.name, "sha256": digest(request.content)}

    def build(request: Request) -> Ecm:
        header = {**terms, "features": features, **source.header, **request.format_4_terms, "provenance": provenance}
        return parse_ecm(encode(header, source.tensors | statistics), str(request.path))

    ecm = build(request)
    undelayed = build(replace(request, options=replace(request.options, delay=None))) if request.options.delay else ecm
    samples = min(SAMPLES, IMAGE_RUNS * ecm.stepping.chunk) if request.images and ecm.stepping else SAMPLES
    difference, reach = _compare(undelayed, source, samples, np.inf if request.action_range else 1.0)
    if np.isnan(difference):
        raise request.refusal("it gives NaN on sample inputs", Code.BAD_WEIGHTS)
    if difference > TOLERANCE:
        cause = f"on sample inputs the ECM's actions differ from its own by {difference:.2g}, more than {TOLERANCE}"
        raise request.refusal(cause, Code.BAD_WEIGHTS)
    notes = source.notes
    if request.action_range and not request.options.rescale_actions and reach <= 1 < np.abs(request.action_range).max():
        notes = [*notes, NARROW] if NARROW not in notes else notes
    return Imported(ecm, source.kind, difference, notes, samples)


def _read(request: Request) -> Source:
    content = request.content
    if request.images and content.startswith((b"PK", b"\x80")):
        raise request.refusal(f"it is to read '{next(iter(request.images))}', but {NO_CAMERAS}")
    if content.startswith(b"PK"):
        archive = open_zip(content, request)
        if {"data", "policy.pth"} <= set(archive.namelist()):
            request, notes = follow_run(request)
            return _complete(read_sb3(archive, request), request, notes)
        refuse_torchscript(archive, request)
        if not any(name.endswith("/data.pkl") for name in archive.namelist()):
            raise request.refusal(f"it is a zip of {', '.join(archive.namelist()[:4])}; {_EXPECTED}")
    if request.action_range:
        # Any kind of policy can be stretched onto such a range, which `widen` does.
        request = replace(request, options=replace(request.options, rescale_actions=False))
    if content.startswith((b"PK", b"\x80")):
        return _complete(read_state_dict(request), request)
    if content.startswith(b"\x08") and content[8:10] != b'{"':  # ONNX begins with its first field, the IR version.
        return _complete(read_onnx(request), request)
    found = "is a safetensors file, and an ECM needs no import" if content[8:9] == b"{" else "is of no known kind"
    raise request.refusal(f"it {found if content else 'is empty'}; {_EXPECTED}")


def _complete(source: Source, request: Request, notes: Sequence[str] = ()) -> Source:
    """Adds what the options say of any kind of policy: its statistics, and a plain network's history."""
    notes = [*notes, *(f"{key} takes {', '.join(names)}" for key, names in source.inputs.items()), *source.notes]
    source = replace(source, notes=notes)
    if request.options.normalise:
        source = add_statistics(source, request, request.options.normalise)
    return source if GRAPH_TENSOR in source.tensors else add_history(source, request)


def _compare(ecm: Ecm, source: Source, samples: int, limit: float) -> tuple[float, float]:
    """Steps the ECM as a robot would, and gives the largest difference and the largest action.

    Where both give NaN they agree, unless they give nothing else.
    """
    statistics, cameras = source.statistics, ecm.contract.images or {}
    inputs = sample_inputs(statistics, max(ecm.input_size, 1), samples)[:, : ecm.input_size].astype(float)
    around = Surroundings(np.zeros(1, int), np.zeros(1, int))
    around.images = lambda name, _: sample_image(name, cameras[name].size, around.steps[0])[None]
    run, actions = Policy(ecm, np.arange(ecm.input_size)).start(around), np.zeros((samples, 1, ecm.action_size))
    for row, action in zip(inputs, actions, strict=True):
        run.act(row[None], np.ones(1, bool), action)
        around.steps += 1
    if np.isnan(actions).any(axis=2).all():
        return np.nan, np.nan
    expected = source.reference(normalise(inputs, statistics)).clip(-limit, limit)
    gaps = abs(expected - actions[:, 0]) / np.maximum(abs(expected), 1)
    return float(np.where(np.isnan(expected) & np.isnan(actions[:, 0]), 0, gaps).max()), float(np.nanmax(abs(actions)))
