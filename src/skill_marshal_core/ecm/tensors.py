"""The tensors of an ECM file: their names, shapes and limits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from skill_marshal_core.errors import Code, MarshalError

MAX_LAYERS = 256
MAX_WIDTH = 32_768

GRAPH_TENSOR = "onnx"
Layers = tuple[tuple[np.ndarray, np.ndarray], ...]

_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_VECTORS = {
    "input_mean": 0.0,
    "input_std": 1.0,
    "input_clip": np.inf,
    "output_scale": 1.0,
    "output_offset": 0.0,
    "output_min": -1.0,
    "output_max": 1.0,
}
"""Each optional vector, and the value that stands for it where it is left out."""

FORMAT_1_VECTORS = ("input_mean", "input_std")


class Tensors:
    """Reads and validates a file's tensors. Each is taken once, so that none is ignored."""

    def __init__(self, entries: Mapping[str, Mapping[str, Any]], source: str) -> None:
        self._entries, self._source = dict(entries), source

    def take_graph(self) -> bytes:
        """Takes the bytes of the ONNX graph."""
        entry = self._entries.pop(GRAPH_TENSOR, None)
        if entry is None or entry["dtype"] != "U8":
            raise MarshalError(Code.BAD_FILE, f"{self._source} needs its graph in a U8 tensor named '{GRAPH_TENSOR}'")
        return bytes(entry["data"])

    def take_layers(self) -> Layers:
        """Takes each layer's weight (outputs, inputs) and bias (outputs,), in order."""
        source = self._source
        layers: list[tuple[np.ndarray, np.ndarray]] = []
        while (weight := self._take(f"layers.{len(layers)}.weight", np.float32)) is not None:
            name = f"layers.{len(layers)}"
            bias = self._take(f"{name}.bias", np.float32)
            if bias is None:
                raise MarshalError(Code.BAD_FILE, f"{source} has {name}.weight but no {name}.bias")
            if weight.ndim != 2 or bias.shape != weight.shape[:1]:
                raise self._bad(
                    f"{name} has shapes {weight.shape} and {bias.shape}; expected (outputs, inputs) and (outputs,)"
                )
            if layers and weight.shape[1] != len(layers[-1][1]):
                raise self._bad(
                    f"{name} takes {weight.shape[1]} inputs, but the layer before gives {len(layers[-1][1])}"
                )
            if max(weight.shape) > MAX_WIDTH:
                raise self._bad(f"{name} has shape {weight.shape}, wider than the limit of {MAX_WIDTH:,}")
            if len(layers) == MAX_LAYERS:
                raise MarshalError(Code.BAD_FILE, f"{source} has more than the limit of {MAX_LAYERS} layers")
            layers.append((weight, bias))
        if not layers:
            raise MarshalError(Code.BAD_FILE, f"{source} has no layers.0.weight; it has {self._names()}")
        return tuple(layers)

    def take_vectors(self, format_number: int, inputs: int, actions: int) -> dict[str, np.ndarray]:
        """Takes the input and output vectors by name, with defaults for those that the file lacks.

        Call it last, as it refuses any tensor that is left.
        """
        names, dtype = (FORMAT_1_VECTORS, np.float32) if format_number == 1 else (tuple(_VECTORS), np.float64)
        given = {name: self._take(name, dtype) for name in names}
        if self._entries:
            raise MarshalError(
                Code.BAD_FILE,
                f"{self._source} has tensors that would be ignored: {self._names()}; valid names in format "
                f"{format_number} are {', '.join(names)} and, with no graph, layers.<i>.weight and layers.<i>.bias, "
                "counted from 0 with no gap",
            )
        vectors: dict[str, np.ndarray] = {}
        for name, default in _VECTORS.items():
            size, vector = inputs if name.startswith("input") else actions, given.get(name)
            if vector is not None and vector.shape != (size,):
                raise self._bad(f"{name} has shape {vector.shape}, expected ({size},)")
            vectors[name] = np.full(size, default, dtype) if vector is None else vector
        for name in ("input_std", "input_clip"):
            if (vectors[name] <= 0).any():
                raise self._bad(f"{name} must be above zero everywhere")
        low, high = vectors["output_min"], vectors["output_max"]
        if (low > high).any() or (format_number < 3 and (abs(np.array([low, high])) > 1).any()):
            raise self._bad("it needs -1 <= output_min <= output_max <= 1 everywhere; format 3 takes wider limits")
        return vectors

    def _take(self, name: str, dtype: type) -> np.ndarray | None:
        if (entry := self._entries.pop(name, None)) is None:
            return None
        if entry["dtype"] not in _DTYPES:
            raise self._bad(f"{name} has type {entry['dtype']}; valid choices: {', '.join(_DTYPES)}")
        if not entry["data"] or len(entry["shape"]) > 8:
            raise self._bad(f"{name} has shape {tuple(entry['shape'][:9])}; expected a vector or a matrix with values")
        with np.errstate(all="ignore"):
            tensor: np.ndarray = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]]).astype(dtype)
        if not np.isfinite(tensor).all():
            raise self._bad(f"{name} holds NaN or infinite values; all must be finite")
        return tensor.reshape(entry["shape"])

    def _names(self) -> str:
        return ", ".join(sorted(self._entries)[:8]) or "no tensors"

    def _bad(self, cause: str) -> MarshalError:
        return MarshalError(Code.BAD_WEIGHTS, f"{self._source}: {cause}")
