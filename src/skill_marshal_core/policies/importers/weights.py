"""Reads the tensors of a PyTorch file through torch's weights-only reader, which calls nothing that a file names."""

from __future__ import annotations

import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.importers.pickles import NUMPY_NAMES, StandIn, as_array, stand_in
from skill_marshal_core.policies.importers.source import Request, require
from skill_marshal_core.policies.importers.torchscript import refuse_torchscript

MAX_SOURCE_BYTES = 1 << 30
_MAX_DEPTH = 32
_MAX_ENTRIES = 100_000
_SAFE_TORCH = "2.10"


def open_zip(content: bytes, request: Request) -> zipfile.ZipFile:
    """Opens a zip, and refuses one that is damaged or would unpack to more than `MAX_SOURCE_BYTES`."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise request.refusal("it is a truncated or damaged zip") from None
    if sum(member.file_size for member in archive.infolist()) > MAX_SOURCE_BYTES:
        raise request.refusal(f"it unpacks to more than the limit of {MAX_SOURCE_BYTES:,} bytes")
    return archive


def read_weights(content: bytes, request: Request) -> dict[str, Any]:
    """Reads every tensor of a PyTorch file in order. Each is named by the keys that lead to it, joined by dots."""
    return {name: value for name, value in read_checkpoint(content, request).items() if is_tensor(value)}


def is_tensor(value: object) -> bool:
    """Whether a value from `read_checkpoint` was saved as a tensor."""
    return not isinstance(value, np.ndarray)


def read_checkpoint(content: bytes, request: Request) -> dict[str, Any]:
    """Reads what `read_weights` does, and gives each number, list of numbers and NumPy value as an array.

    A key whose value is None gives an empty array.
    """
    entries, count = {}, 0
    try:
        for name, value in _entries(_load(content, request), ()):
            count += not isinstance(value, np.ndarray) or value.ndim > 0
            if count > _MAX_ENTRIES:
                raise request.refusal(f"it has more than the limit of {_MAX_ENTRIES:,} entries")
            if value is not None:
                entries[name] = value
    except (ValueError, OverflowError) as error:
        raise request.refusal(f"it holds {error}; save the state_dict() alone") from None
    tensors, strided = [value for value in entries.values() if is_tensor(value)], require("torch", "torch").strided
    if any(tensor.layout != strided or tensor.is_meta or tensor.is_quantized for tensor in tensors):
        raise request.refusal("it holds sparse, quantised or empty tensors; export it to ONNX")
    if sum(tensor.numel() for tensor in tensors) > MAX_SOURCE_BYTES // 2:
        raise request.refusal(f"its tensors hold more than the limit of {MAX_SOURCE_BYTES // 2:,} values")
    return entries


def _load(content: bytes, request: Request) -> Any:
    torch = require("torch", f"torch>={_SAFE_TORCH}")
    if torch.__version__ < _SAFE_TORCH:
        cause = f"torch {torch.__version__} can be made to run code in a file; install torch>={_SAFE_TORCH}"
        raise MarshalError(Code.UNAVAILABLE, cause)
    if content.startswith(b"PK"):
        refuse_torchscript(open_zip(content, request), request)
    # Empty bytes, as in an empty array, are pickled as a call.
    harmless = [*((stand_in(name), name) for name in NUMPY_NAMES), (lambda: b"", "builtins.bytes")]
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(harmless):
            warnings.simplefilter("ignore")
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise request.refusal(
            f"it holds a pickle of {named[1] if named else 'more than tensors'}, which could run code and is never "
            "loaded; save the state_dict() alone, or use save_ecm (skill-marshal exporter)"
        ) from None
    except Exception as error:
        raise request.refusal(f"it is no PyTorch checkpoint, or a damaged one ({str(error)[:200]})") from None


def _entries(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Each value under its name. A container gives None, so that it can be counted, and then what it holds."""
    name = ".".join(keys)
    if isinstance(value, list | tuple) and all(map(_is_number, value)):
        yield name, np.array([number for each in value for number in as_array(each).flat])
    elif isinstance(value, Mapping | list | tuple):
        if len(keys) == _MAX_DEPTH:
            raise ValueError(f"more than the limit of {_MAX_DEPTH} levels of nesting")
        yield name, None
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _entries(child, (*keys, str(key)))
    elif hasattr(value, "detach"):
        yield name, value.detach()
    elif value is None:
        yield name, np.empty(0)
    elif isinstance(value, int | float) or (isinstance(value, StandIn) and value.name != "numpy.dtype"):
        yield name, as_array(value)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, StandIn) and value.name.endswith(".scalar"))
