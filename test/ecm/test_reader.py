"""The process that reads untrusted files, and what makes two of them the same ECM."""

import numpy as np
import pytest

from graphs import ENDLESS, graph_file
from skill_marshal_core.ecm import reader
from skill_marshal_core.ecm.reader import read_summary
from skill_marshal_core.errors import Code
from support import BETTER, edited, refusal


def fingerprint(content):
    return read_summary(content, "the file").fingerprint


def test_a_graph_that_never_ends_is_refused_and_the_next_file_is_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(reader, "MAX_SECONDS", 2)
        assert "the file takes longer than the limit of 2 s" in refusal(Code.BAD_FILE, fingerprint, graph_file(ENDLESS))
    assert read_summary(edited(BETTER, label="the next"), "better").action_size == 12


def test_the_process_has_a_limit_on_its_memory():
    fingerprint(edited(BETTER, label="not read before"))
    limits = reader.resource.prlimit(reader._READER._process.pid, reader.resource.RLIMIT_DATA)
    assert limits[0] == reader.MAX_MEMORY_BYTES


def as_float64(tensors):
    tensors.update({name: each.astype(np.float64) for name, each in tensors.items()})


def nudged(tensors):
    tensors["layers.0.bias"][0] += 1e-3


@pytest.mark.parametrize(
    ("change", "header", "same"),
    [
        (None, {"label": "other", "provenance": {"run": 7}, "comment": "new"}, True),
        (None, {"rate": None, "frame": None}, True),
        (as_float64, {}, True),
        (nudged, {}, False),
        (None, {"activation": "elu"}, False),
        (None, {"task": "other"}, False),
    ],
    ids=["label", "terms left to the task", "number type", "weights", "activation", "task"],
)
def test_the_same_weights_and_contract_are_the_same_ecm(change, header, same):
    assert (fingerprint(edited(BETTER, change, **header)) == fingerprint(BETTER.read_bytes())) == same


def test_the_same_graph_is_the_same_ecm_whoever_exported_it():
    tanh = "{action = Tanh(obs)}"
    assert fingerprint(graph_file(tanh)) == fingerprint(graph_file(tanh, producer_name="other", doc_string="run 2"))
    assert fingerprint(graph_file(tanh)) != fingerprint(graph_file("{action = Sigmoid(obs)}"))
