"""The ECM file: safetensors weights and a JSON contract. Nothing in it is ever run as code."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from skill_marshal_core.ecm.contract import FORMAT, Contract
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import read_file
from skill_marshal_core.schema import digest, validate

HEADER_KEY = "skill_marshal"
MAX_ECM_BYTES = 256 << 20
_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}


@dataclass(frozen=True, eq=False)
class Ecm:
    """One verified version of a skill.

    Attributes:
        id: The SHA-256 of `content`, which is what `sha256sum` prints for the file.
        layers: Weights (outputs, inputs) and biases (outputs,), in float32.
    """

    id: str
    contract: Contract
    layers: tuple[tuple[np.ndarray, np.ndarray], ...] = field(repr=False)
    input_mean: np.ndarray = field(repr=False)
    input_std: np.ndarray = field(repr=False)
    content: bytes = field(repr=False)

    @property
    def input_size(self) -> int:
        return int(self.layers[0][0].shape[1])

    @property
    def action_size(self) -> int:
        return int(self.layers[-1][0].shape[0])


def load_ecm(path: str | Path) -> Ecm:
    """Reads and verifies an ECM file."""
    return parse_ecm(read_file(path, MAX_ECM_BYTES), str(path))


def encode_ecm(contract: Contract, tensors: Mapping[str, np.ndarray]) -> bytes:
    """The file for `tensors`, which are named `layers.<i>.weight`, `layers.<i>.bias` and so on."""
    packed = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    return safetensors.numpy.save(packed, {HEADER_KEY: contract.model_dump_json(exclude_none=True)})


def parse_ecm(content: bytes, source: str = "the uploaded file") -> Ecm:
    """Verifies the bytes of an ECM file. `source` names them in errors."""
    try:
        entries = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        raise MarshalError(Code.BAD_FILE, f"{source} {_diagnose(content)} ({error})") from None
    contract = _read_contract(content, source)
    tensors = {name: _read_tensor(name, entry, source) for name, entry in entries}
    layers = _take_layers(tensors, source)
    size = layers[0][0].shape[1]
    mean = tensors.pop("input_mean", np.zeros(size, np.float32))
    std = tensors.pop("input_std", np.ones(size, np.float32))
    if tensors:
        raise MarshalError(
            Code.BAD_FILE,
            f"{source} has tensors that would be ignored: {', '.join(sorted(tensors))}; valid names are "
            "layers.<i>.weight and layers.<i>.bias, counted from 0 with no gap, input_mean and input_std",
        )
    for name, vector in (("input_mean", mean), ("input_std", std)):
        if vector.shape != (size,):
            raise MarshalError(Code.BAD_WEIGHTS, f"{source}: {name} has shape {vector.shape}, expected ({size},)")
    if (std <= 0).any():
        raise MarshalError(Code.BAD_WEIGHTS, f"{source}: input_std must be above zero everywhere")
    return Ecm(digest(content), contract, layers, mean, std, content)


def _diagnose(content: bytes) -> str:
    if not content:
        return "is empty; expected a safetensors file"
    if content[8:9] == b"{":
        return "is a truncated or damaged safetensors file"
    if content.startswith((b"PK", b"\x80")):
        return "is a zip or pickle checkpoint, which is never opened; expected a safetensors file"
    return "is not a safetensors file"


def _read_contract(content: bytes, source: str) -> Contract:
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    text = (header.get("__metadata__") or {}).get(HEADER_KEY)
    if text is None:
        raise MarshalError(
            Code.BAD_FILE,
            f"{source} is not an ECM: its header needs a '{HEADER_KEY}' entry with format, task, features, "
            "activation and output",
        )
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MarshalError(Code.BAD_FILE, f"{source}: the '{HEADER_KEY}' entry is not JSON: {error}") from None
    if isinstance(data, dict) and data.get("format", FORMAT) != FORMAT:
        raise MarshalError(
            Code.BAD_FILE, f"{source} has ECM format {data['format']!r}; this version reads format {FORMAT}"
        )
    return validate(Contract, data, source, Code.BAD_FILE)


def _read_tensor(name: str, entry: Mapping[str, object], source: str) -> np.ndarray:
    dtype = _DTYPES.get(str(entry["dtype"]))
    if dtype is None:
        raise MarshalError(
            Code.BAD_WEIGHTS, f"{source}: {name} has type {entry['dtype']}; valid choices: {', '.join(_DTYPES)}"
        )
    with np.errstate(over="ignore"):
        tensor = np.frombuffer(entry["data"], dtype).reshape(entry["shape"]).astype(np.float32)  # type: ignore[call-overload]
    if not np.isfinite(tensor).all():
        raise MarshalError(Code.BAD_WEIGHTS, f"{source}: {name} holds NaN or infinite values; all must be finite")
    return tensor


def _take_layers(tensors: dict[str, np.ndarray], source: str) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    layers: list[tuple[np.ndarray, np.ndarray]] = []
    while (weight := tensors.pop(f"layers.{len(layers)}.weight", None)) is not None:
        name = f"layers.{len(layers)}"
        bias = tensors.pop(f"{name}.bias", None)
        if bias is None:
            raise MarshalError(Code.BAD_FILE, f"{source} has {name}.weight but no {name}.bias")
        if weight.ndim != 2 or weight.size == 0 or bias.shape != weight.shape[:1]:
            raise MarshalError(
                Code.BAD_WEIGHTS,
                f"{source}: {name} has shapes {weight.shape} and {bias.shape}; "
                "expected (outputs, inputs) and (outputs,)",
            )
        if layers and weight.shape[1] != len(layers[-1][1]):
            raise MarshalError(
                Code.BAD_WEIGHTS,
                f"{source}: {name} takes {weight.shape[1]} inputs, but the layer before gives {len(layers[-1][1])}",
            )
        layers.append((weight, bias))
    if not layers:
        found = ", ".join(sorted(tensors)[:8]) or "no tensors"
        raise MarshalError(Code.BAD_FILE, f"{source} has no layers.0.weight; it has {found}")
    return tuple(layers)
