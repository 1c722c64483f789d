"""The ECM file: safetensors weights or an ONNX graph, and a JSON contract. Nothing in it is ever run as code."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from skill_marshal_core.ecm.contract import FORMAT, FORMAT_4_KEYS, NEWEST_FORMAT, Contract
from skill_marshal_core.ecm.contract import MAX_ECM_BYTES as MAX_ECM_BYTES
from skill_marshal_core.ecm.external import External
from skill_marshal_core.ecm.graph import Graph
from skill_marshal_core.ecm.kinds import EXTERNAL_KINDS
from skill_marshal_core.ecm.tensors import FORMAT_1_VECTORS, GRAPH_TENSOR, Layers, Tensors
from skill_marshal_core.ecm.wiring import MAX_IMAGE_VALUES, MAX_VALUES, Wiring
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import LARGE_BYTES, read_file, too_large
from skill_marshal_core.schema import digest, validate

HEADER_KEY = "skill_marshal"
MAX_HEADER_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Ecm:
    """One verified version of a skill.

    The network sees `clip((x - input_mean) / input_std, -input_clip, input_clip)`. With `y` as its result after the
    contract's `output`, the action is `clip(output_offset + output_scale * y, output_min, output_max)`.

    Attributes:
        id: The SHA-256 of `content`, which is what `sha256sum` prints for the file.
        layers: Weights (outputs, inputs) and biases (outputs,), in float32. There are none beside a `graph`.
        external: The terms of a network that runs outside this process. Then there are no layers and no graph.
        folder: Where the contract's `files` lie, each named by its SHA-256.
    """

    id: str
    contract: Contract
    layers: Layers = field(repr=False)
    input_mean: np.ndarray = field(repr=False)
    input_std: np.ndarray = field(repr=False)
    content: bytes = field(repr=False)
    input_clip: np.ndarray = field(repr=False)
    output_scale: np.ndarray = field(repr=False)
    output_offset: np.ndarray = field(repr=False)
    output_min: np.ndarray = field(repr=False)
    output_max: np.ndarray = field(repr=False)
    graph: Graph | None = field(repr=False)
    external: External | None = field(default=None, repr=False)
    folder: Path | None = field(default=None, repr=False)

    @property
    def input_size(self) -> int:
        return len(self.input_mean)

    @property
    def action_size(self) -> int:
        return len(self.output_scale)

    @property
    def stepping(self) -> Wiring | External | None:
        """Its history and its chunks of actions. A plain network has neither."""
        return self.graph.wiring if self.graph else self.external

    def file(self, name: str) -> Path:
        """The path of one of the contract's `files`."""
        if self.folder is None:
            raise MarshalError(Code.NOT_FOUND, f"ECM {self.id[:12]} came without its file '{name}'")
        return self.folder / (self.contract.files or {})[name].sha256


def files_folder(path: str | Path) -> Path:
    """The folder beside an ECM file that holds its contract's `files`."""
    return Path(f"{Path(path).expanduser().resolve()}.files")


def load_ecm(path: str | Path) -> Ecm:
    """Reads and verifies an ECM file."""
    return parse_ecm(read_file(path, MAX_ECM_BYTES), str(path), files_folder(path))


def encode_ecm(contract: Contract, tensors: Mapping[str, np.ndarray]) -> bytes:
    """The file for `tensors`, which are named `layers.<i>.weight`, `layers.<i>.bias` and so on."""
    packed = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    return safetensors.numpy.save(packed, {HEADER_KEY: contract.model_dump_json(exclude_none=True)})


def parse_ecm(content: bytes, source: str = "the uploaded file", folder: Path | None = None) -> Ecm:
    """Verifies the bytes of an ECM file. `source` names them in errors, and `folder` holds its `files`."""
    contract, entries = _open(content, source)
    tensors, wiring = Tensors(entries, source), (contract.model_extra or {}).get(GRAPH_TENSOR)
    layers: Layers = ()
    if (external := _read_external(contract, source)) is not None:
        if len(content) > LARGE_BYTES:  # A robot would take it for weights, and host it where nothing verifies it.
            raise too_large(f"{source}, whose network runs elsewhere,", LARGE_BYTES)
        graph, sizes = None, (external.input_size, external.action_size)
    elif contract.format > FORMAT and wiring is not None:
        wiring = validate(Wiring, wiring, f"{source}: {GRAPH_TENSOR}", Code.BAD_FILE)
        _check_image_ports(wiring, contract, source)
        graph, sizes = Graph(tensors.take_graph(), wiring, source), (wiring.input_size, wiring.action_size)
    elif contract.activation is None:
        raise MarshalError(Code.BAD_FILE, f"{source}: 'activation' is missing")
    elif contract.images:
        raise MarshalError(Code.BAD_FILE, f"{source} is a plain network, which cannot read images")
    else:
        layers = tensors.take_layers()
        graph, sizes = None, (layers[0][0].shape[1], len(layers[-1][1]))
    vectors = tensors.take_vectors(contract.format, *sizes)
    if contract.format == 4:
        if not external and not any(getattr(contract, key) for key in FORMAT_4_KEYS):
            cause = "uses nothing of it; older robots can read an earlier format"
            raise MarshalError(Code.BAD_FILE, f"{source} says ECM format 4, but {cause}")
    elif contract.format > FORMAT and all(name.startswith("layers.") or name in FORMAT_1_VECTORS for name in entries):
        raise MarshalError(
            Code.BAD_FILE,
            f"{source} says ECM format {contract.format}, but is a plain network; that is format {FORMAT}, "
            "which every robot can read",
        )
    if contract.format == 3 and max(-vectors["output_min"].min(), vectors["output_max"].max()) <= 1:
        cause = "its actions lie from -1 to 1; that is format 2, which older robots can read"
        raise MarshalError(Code.BAD_FILE, f"{source} says ECM format {contract.format}, but {cause}")
    ecm = Ecm(
        digest(content), contract, layers, content=content, graph=graph, external=external, folder=folder, **vectors
    )
    _check_delay(ecm, source)
    return ecm


def _check_delay(ecm: Ecm, source: str) -> None:
    """A chunk's first `delay` actions are past when it comes, and as many must be left for the wait for the next."""
    delay, chunk = ecm.contract.delay or 0, ecm.stepping.chunk if ecm.stepping else 1
    if 2 * delay > chunk:
        cause = f"a delay of {delay} needs chunks of at least {2 * delay} actions, and its chunks have {chunk}"
        raise MarshalError(Code.BAD_FILE, f"{source}: {cause}")


def _read_external(contract: Contract, source: str) -> External | None:
    stated = contract.model_extra or {}
    for key, kind in EXTERNAL_KINDS.items():
        if contract.format >= 4 and key in stated:
            external = validate(kind, stated[key], f"{source}: {key}", Code.BAD_FILE)
            taken = {name for names in external.inputs.values() for name in names}
            if taken != set(contract.features) or set(external.sizes) != set(contract.state_features):
                raise MarshalError(Code.BAD_FILE, f"{source}: the inputs and sizes of '{key}' are not its features")
            _check_external_sizes(external, contract, source)
            return external
    return None


def _check_external_sizes(external: External, contract: Contract, source: str) -> None:
    for name, features in external.inputs.items():
        if not features or (len(features) > 1 and set(features) & set(contract.image_features)):
            raise MarshalError(Code.BAD_FILE, f"{source}: the input '{name}' must take one image, or state features")
    pixels = sum(math.prod(camera.shape) for camera in (contract.images or {}).values())
    for values, limit in ((external.input_size, MAX_VALUES), (pixels, MAX_IMAGE_VALUES)):
        if values * external.history > limit:
            raise MarshalError(Code.BAD_FILE, f"{source}: its inputs hold more than the limit of {limit:,} values")


def _check_image_ports(wiring: Wiring, contract: Contract, source: str) -> None:
    stated = {(name, camera.size) for name, camera in (contract.images or {}).items()}
    if {(port.feature, port.pixels) for port in wiring.images} != stated:
        raise MarshalError(Code.BAD_FILE, f"{source}: the graph's image inputs are not the 'images' of its contract")


def read_contract(content: bytes, source: str) -> Contract:
    """The contract in an ECM file's header. It checks no weight and runs no graph."""
    return _open(content, source)[0]


def _open(content: bytes, source: str) -> tuple[Contract, dict[str, Any]]:
    if len(content) > MAX_ECM_BYTES:
        raise too_large(source, MAX_ECM_BYTES)
    if MAX_HEADER_BYTES < _header_size(content) <= len(content):
        raise too_large(f"the header of {source}", MAX_HEADER_BYTES)
    try:
        entries = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        raise MarshalError(Code.BAD_FILE, f"{source} {_diagnose(content)} ({error})") from None
    return _read_contract(content, source), dict(entries)


def _header_size(content: bytes) -> int:
    return int.from_bytes(content[:8], "little")


def _diagnose(content: bytes) -> str:
    if not content:
        return "is empty; expected a safetensors file"
    if content[8:9] == b"{":
        return "is a truncated or damaged safetensors file"
    if content.startswith((b"PK", b"\x80")):
        return "is a zip or pickle checkpoint, which is never opened here; convert it with 'skill-marshal import'"
    return "is not a safetensors file; 'skill-marshal import' converts other policies"


def _read_contract(content: bytes, source: str) -> Contract:
    header = json.loads(content[8 : 8 + _header_size(content)])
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
    if isinstance(data, dict) and data.get("format", FORMAT) not in range(FORMAT, NEWEST_FORMAT + 1):
        raise MarshalError(
            Code.BAD_FILE,
            f"{source} has ECM format {data['format']!r:.20}; this version reads formats {FORMAT} to {NEWEST_FORMAT}, "
            "and a newer one needs a newer skill_marshal",
        )
    if isinstance(data, dict) and data.get("format") != 4:
        data = {key: value for key, value in data.items() if key not in FORMAT_4_KEYS}
    return validate(Contract, data, source, Code.BAD_FILE)
