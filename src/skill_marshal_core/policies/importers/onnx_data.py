"""Takes into an ONNX graph the weights that it keeps in files beside it, such as `policy.onnx.data`."""

from __future__ import annotations

import os
from pathlib import Path

from skill_marshal_core.ecm.format import MAX_ECM_BYTES
from skill_marshal_core.ecm.graph import onnx_libraries
from skill_marshal_core.ecm.graph_checks import parts
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.files import confined_to, read_file, too_large
from skill_marshal_core.policies.importers.source import Request


def with_external_data(request: Request) -> bytes:
    """The graph as one file. One that has no external data, or is damaged, is returned as it is.

    Raises:
        MarshalError: The data is missing, cut short, too large, or anywhere but in the graph's own folder.
    """
    onnx = onnx_libraries()[0]
    try:
        model = onnx.ModelProto.FromString(request.content)
    except Exception:
        return request.content
    tensors = [part for part in parts(model) if isinstance(part, onnx.TensorProto) and part.data_location]
    files: dict[str, bytes] = {}
    total = 0
    for tensor in tensors:
        place = {entry.key: entry.value for entry in tensor.external_data}
        name = str(place.get("location", ""))
        if name not in files:
            files[name] = _read_beside(name, request)
        try:
            start = int(place.get("offset", 0))
            end = start + int(place["length"]) if "length" in place else len(files[name])
        except ValueError:
            start = end = -1
        if not 0 <= start <= end <= len(files[name]):
            raise request.refusal(f"its external data {name!r} is cut short, or belongs to another graph")
        total += end - start
        if max(total, sum(map(len, files.values()))) > MAX_ECM_BYTES:
            raise too_large(f"the external data of {request.path}", MAX_ECM_BYTES)
        tensor.raw_data = files[name][start:end]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return bytes(model.SerializeToString()) if tensors else request.content


def _read_beside(name: str, request: Request) -> bytes:
    folder = request.path.expanduser().parent.resolve()
    plain = "\0" not in name and len(Path(name).parts) == 1
    if not plain or Path(os.path.realpath(folder / name)).parent != folder:
        raise request.refusal(
            f"its external data {name!r} is outside the graph's own folder, or is a link that leads out of it; "
            "copy the files into one folder, or export with external_data=False"
        )
    try:
        with confined_to([folder]):
            return read_file(folder / name, MAX_ECM_BYTES)
    except MarshalError as error:
        raise request.refusal(f"it keeps its weights in external data, and {error}", error.code) from None
