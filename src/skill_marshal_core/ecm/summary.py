"""What the governor needs to know of an ECM, so that it never has to open the file itself."""

from __future__ import annotations

import hashlib
import json
from typing import TYPE_CHECKING

import pydantic

from skill_marshal_core.ecm.contract import FORMAT_4_KEYS, Contract

if TYPE_CHECKING:
    from skill_marshal_core.ecm.format import Ecm

_MODEL_NOTES = ("doc_string", "producer_name", "producer_version", "domain", "model_version", "metadata_props")
_GRAPH_NOTES = ("name", "doc_string", "metadata_props")


class Summary(pydantic.BaseModel):
    """An ECM without its weights.

    Attributes:
        fingerprint: Equal for files with the same weights, graph and contract, whatever their label or provenance.
        shared: As `External.shared`.
        pinned: As `External.pinned`. It is the file's own word until `Planner.verify` has borne it out.
    """

    model_config = pydantic.ConfigDict(frozen=True)

    id: str
    fingerprint: str
    contract: Contract
    input_size: int
    action_size: int
    shared: bool = False
    pinned: bool = True


def summarise(ecm: Ecm) -> Summary:
    contract = Contract(**ecm.contract.model_dump(include=Contract.model_fields.keys() - {"provenance"}))
    sizes = {"input_size": ecm.input_size, "action_size": ecm.action_size}
    elsewhere = {"shared": ecm.external.shared, "pinned": ecm.external.pinned} if ecm.external else {}
    return Summary(id=ecm.id, fingerprint=_fingerprint(ecm), contract=contract, **sizes, **elsewhere)


def _fingerprint(ecm: Ecm) -> str:
    """Hashes what was read, not how it was stored.

    The terms of control are left out. One that is stated must equal the task's, which is what leaving it out means.
    """
    import numpy as np

    terms = ecm.contract.model_dump(include={"task", "features", "output"})
    terms |= {key: value for key, value in ecm.contract.model_dump(include=set(FORMAT_4_KEYS)).items() if value}
    arrays = [ecm.input_mean, ecm.input_std, ecm.input_clip]
    arrays += [ecm.output_scale, ecm.output_offset, ecm.output_min, ecm.output_max]
    arrays = [array.astype(np.float64) for array in arrays] + [part for layer in ecm.layers for part in layer]
    network = ecm.stepping.model_dump(mode="json") if ecm.stepping else ecm.contract.activation
    hashed = hashlib.sha256(json.dumps([terms, network, [array.shape for array in arrays]], sort_keys=True).encode())
    for array in arrays:
        hashed.update((array + 0).tobytes())  # The sum turns -0 into 0.
    if ecm.graph:
        hashed.update(_without_notes(ecm.graph.content))
    return hashed.hexdigest()


def _without_notes(content: bytes) -> bytes:
    """An ONNX model without the text that only says where it came from."""
    from skill_marshal_core.ecm.graph import onnx_libraries

    model = onnx_libraries()[0].ModelProto.FromString(content)
    for part, notes in [(model, _MODEL_NOTES), *((each, _GRAPH_NOTES) for each in (model.graph, *model.graph.node))]:
        for note in notes:
            part.ClearField(note)
    return bytes(model.SerializeToString(deterministic=True))
