import hashlib
import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from skill_marshal_core.ecm.format import MAX_ECM_BYTES, load_ecm, parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.tasks.spec import load_task
from support import BETTER, edited, refusal, with_nan

CONTENT = BETTER.read_bytes()
TENSORS = safetensors.numpy.load(CONTENT)


def test_the_id_is_the_sha256_of_the_file():
    assert load_ecm(BETTER).id == hashlib.sha256(CONTENT).hexdigest()


def test_the_smallest_header_takes_its_contract_from_the_task():
    header = {"format": 1, "task": "pick", "features": ["robot0_eef_pos", "cube_pos"]}
    header |= {"activation": "relu", "output": "tanh", "trained_by": "an unknown key is kept"}
    tensors = {"layers.0.weight": np.ones((7, 6), np.float64), "layers.0.bias": np.zeros(7, np.float16)}
    ecm = parse_ecm(safetensors.numpy.save(tensors, {"skill_marshal": json.dumps(header)}))
    load_task("pick").check_fits(ecm, "it")
    assert (ecm.input_size, ecm.action_size, ecm.input_std.tolist()) == (6, 7, [1] * 6)


def put(name, value, **header):
    return edited(BETTER, lambda tensors: tensors.update({name: value}), **header)


def network(widths):
    return {
        f"layers.{number}.{part}": np.full(shape, 0.5, np.float32)
        for number, (inputs, outputs) in enumerate(pairwise(widths))
        for part, shape in (("weight", (outputs, inputs)), ("bias", outputs))
    }


HEADER = {"task": "pick", "features": ["cube_pos"], "activation": "relu", "output": "linear"}


BAD_FILES = {
    "is empty": (b"", Code.BAD_FILE),
    "truncated": (CONTENT[:-100], Code.BAD_FILE),
    "truncated or damaged": (CONTENT[:50], Code.BAD_FILE),
    "pickle": (pickle.dumps({"weights": 1}), Code.BAD_FILE),
    "not a safetensors file": (b"version https://git-lfs.example/spec/v1\n", Code.BAD_FILE),
    "is not an ECM": (safetensors.numpy.save(TENSORS), Code.BAD_FILE),
    "is not JSON": (safetensors.numpy.save(TENSORS, {"skill_marshal": "{"}), Code.BAD_FILE),
    "format 5; this version reads formats 1 to 4": (edited(BETTER, format=5), Code.BAD_FILE),
    "that is format 2": (put("output_max", np.full(12, 0.5), format=3), Code.BAD_FILE),
    "format 3 takes wider limits": (put("output_max", np.full(12, 2.0), format=2), Code.BAD_WEIGHTS),
    "is a plain network; that is format 1": (edited(BETTER, format=2), Code.BAD_FILE),
    "would be ignored: input_clip": (put("input_clip", np.ones(17)), Code.BAD_FILE),
    "output_min <= output_max": (put("output_min", np.full(12, 2.0), format=2), Code.BAD_WEIGHTS),
    "'activation' is missing": (edited(BETTER, activation=None), Code.BAD_FILE),
    "limit of 1,048,576 bytes": (edited(BETTER, provenance="x" * 2**20), Code.BAD_FILE),
    "limit of 256 layers": (encode(HEADER, network([1] * 258)), Code.BAD_FILE),
    "limit of 32,768": (encode(HEADER, network([1, 32_769, 1])), Code.BAD_WEIGHTS),
    "'relu', 'tanh' or 'elu'": (edited(BETTER, activation="gelu"), Code.BAD_FILE),
    "no layers.1.bias": (edited(BETTER, lambda tensors: tensors.pop("layers.1.bias")), Code.BAD_FILE),
    "would be ignored: layers.4.weight": (put("layers.4.weight", np.ones((2, 2), np.float32)), Code.BAD_FILE),
    "layers.1.weight holds NaN": (with_nan(), Code.BAD_WEIGHTS),
    "input_mean holds NaN or infinite": (put("input_mean", np.full(17, 1e300)), Code.BAD_WEIGHTS),
    "above zero": (put("input_std", np.zeros(17, np.float32)), Code.BAD_WEIGHTS),
    "expected (17,)": (put("input_mean", np.zeros(3, np.float32)), Code.BAD_WEIGHTS),
    "takes 9 inputs": (put("layers.1.weight", np.ones((256, 9), np.float32)), Code.BAD_WEIGHTS),
    "F16, F32, F64": (put("layers.0.bias", np.ones(256, np.int32)), Code.BAD_WEIGHTS),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(cause):
    content, code = BAD_FILES[cause]
    message = refusal(code, parse_ecm, content, "my.safetensors")
    assert cause in message and "my.safetensors" in message


def test_a_file_at_the_limits_is_read_and_a_larger_one_is_not():
    assert len(parse_ecm(encode(HEADER, network([1] * 255 + [32_768, 1]))).layers) == 256
    assert "limit of 268,435,456 bytes" in refusal(Code.BAD_FILE, parse_ecm, bytes(MAX_ECM_BYTES + 1))


def test_a_path_that_is_no_file_is_refused(tmp_path):
    assert "does not exist" in refusal(Code.UNREADABLE_FILE, load_ecm, tmp_path / "nothing")
    assert "not a regular file" in refusal(Code.UNREADABLE_FILE, load_ecm, tmp_path)
    assert "not a regular file" in refusal(Code.UNREADABLE_FILE, load_ecm, "/dev/zero")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"features": ["hole_position"]}, "did you mean 'hole_pos'"),
        ({"features": ["hole_pos"]}, "takes 17 inputs, but its features give 3"),
        ({"rate": 50}, "rate 50.0, but the task has 20"),
        ({"frame": "world"}, "frame world"),
        ({"controller": "JOINT_VELOCITY"}, "OSC_POSE"),
        ({"action_scale": [0.1, 0.5]}, "action_scale"),
    ],
)
def test_a_contract_that_does_not_fit_is_refused(header, cause):
    ecm = parse_ecm(edited(BETTER, **header))
    assert cause in refusal(Code.CONTRACT_MISMATCH, load_task("peg_in_hole").check_fits, ecm, "it")


@given(st.integers(0, 8 + int.from_bytes(CONTENT[:8], "little")), st.binary(min_size=1, max_size=4))
def test_a_damaged_header_is_refused_or_leaves_the_weights_as_they_were(position, damage):
    try:
        ecm = parse_ecm(CONTENT[:position] + damage + CONTENT[position + len(damage) :])
    except MarshalError as error:
        assert error.code in (Code.BAD_FILE, Code.BAD_WEIGHTS)
    else:
        assert np.array_equal(ecm.layers[1][0], TENSORS["layers.1.weight"])


def refused_or_runs(content):
    try:
        ecm = parse_ecm(content)
    except MarshalError as error:
        assert error.code in (Code.BAD_FILE, Code.BAD_WEIGHTS) and "the uploaded file" in error.message
    else:
        actions = np.full((1, ecm.action_size), 7.0)
        Policy(ecm, np.arange(ecm.input_size)).act(np.ones((1, ecm.input_size)), np.ones(1, bool), actions)
        limit = 1 if ecm.contract.format < 3 else np.maximum(abs(ecm.output_min), abs(ecm.output_max))
        assert not (abs(actions) > limit).any()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.sampled_from(["", "tanh", "cube_pos"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["action", "name", "x"]), inner),
    max_leaves=3,
)
NAMES = ["layers.0.bias", "layers.1.weight", "layers.2.bias", "input_std", "input_clip", "output_scale", "output_max"]
ARRAYS = st.builds(
    np.full,
    st.sampled_from([(), (0,), (2,), (2, 2), (1, 2), (2, 0), (2, 2, 1)]),
    st.sampled_from([0, 1, 3, 200]),
    st.sampled_from([np.float16, np.float32, np.float64, np.uint8]),
)


@given(st.dictionaries(st.sampled_from([*HEADER, "format", "onnx", "rate", "action_scale"]), JSON, max_size=2))
def test_any_header_is_refused_or_runs(changes):
    refused_or_runs(encode(HEADER | changes, network([2, 2, 2]) | {"input_clip": np.ones(2)}))


@given(st.dictionaries(st.sampled_from([*NAMES, "onnx"]), ARRAYS, max_size=2))
def test_any_tensors_are_refused_or_run_within_bounds(changes):
    refused_or_runs(encode(HEADER, network([2, 2, 2]) | changes))


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.booleans(), st.data())
def test_what_is_written_reads_back_whole_and_no_part_of_it_does(widths, clipped, data):
    tensors = network(widths) | ({"input_clip": np.full(widths[0], 0.1)} if clipped else {})
    ecm = parse_ecm(content := encode(HEADER, tensors))
    assert [weight.shape[::-1] for weight, _ in ecm.layers] == list(pairwise(widths))
    assert (ecm.contract.format, ecm.input_clip[0]) == ((2, 0.1) if clipped else (1, np.inf))
    refusal(Code.BAD_FILE, parse_ecm, content[: data.draw(st.integers(0, len(content) - 1))])
