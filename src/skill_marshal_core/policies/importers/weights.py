"""Reads the tensors of a PyTorch file through torch's weights-only reader, which calls nothing that a file names."""

from __future__ import annotations

import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.importers.source import Request, require

MAX_SOURCE_BYTES = 1 << 30
_MAX_DEPTH = 8
_MAX_ENTRIES = 100_000
_SAFE_TORCH = "2.6"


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
    torch = require("torch", f"torch>={_SAFE_TORCH}")
    if torch.__version__ < _SAFE_TORCH:
        cause = f"torch {torch.__version__} can be made to run code in a file; install torch>={_SAFE_TORCH}"
        raise MarshalError(Code.UNAVAILABLE, cause)
    members = open_zip(content, request).namelist() if content.startswith(b"PK") else []
    if any(name.endswith("/constants.pkl") for name in members):
        raise request.refusal("it is a TorchScript program, which is never run; export it to ONNX")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loaded = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise request.refusal(
            f"it holds a pickle of {named[1] if named else 'more than tensors'}, which could run code and is never "
            "loaded; save the state_dict() alone, or use save_ecm (skill-marshal exporter)"
        ) from None
    except Exception as error:
        raise request.refusal(f"it is no PyTorch checkpoint, or a damaged one ({str(error)[:200]})") from None
    tensors = {}
    for count, (name, value) in enumerate(_entries(loaded, ())):
        if count == _MAX_ENTRIES:
            raise request.refusal(f"it has more than the limit of {_MAX_ENTRIES:,} entries")
        if isinstance(value, torch.Tensor):
            tensors[name] = value.detach()
    if any(tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized for tensor in tensors.values()):
        raise request.refusal("it holds sparse, quantised or empty tensors; export it to ONNX")
    if sum(tensor.numel() for tensor in tensors.values()) > MAX_SOURCE_BYTES // 2:
        raise request.refusal(f"its tensors hold more than the limit of {MAX_SOURCE_BYTES // 2:,} values")
    return tensors


def _entries(value: object, keys: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    yield ".".join(keys), value
    if isinstance(value, Mapping | list | tuple) and len(keys) < _MAX_DEPTH:
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(child, Mapping | list | tuple) or hasattr(child, "shape"):
                yield from _entries(child, (*keys, str(key)))
