"""ONNX policies, against the torch modules that they were exported from."""

import pickle
import shlex
import sys

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.ecm import graph
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.ecm.summary import summarise
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.robot.episode import Episode
from skill_marshal_core.sim.native.engine import NativeEngine
from support import refusal

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:Exporting a model", "ignore:Converting a tensor"
)

INPUTS = np.float32(np.random.default_rng(0).normal(size=(30, 6)))
HISTORY, CHUNK = 3, 4


class Planner(nn.Module):
    """Three observations and an LSTM's state give four actions."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.head = nn.LSTM(HISTORY * 6, 8), nn.Linear(8, CHUNK * 7)

    def forward(self, seen, h, c):
        x, (h, c) = self.lstm(seen.reshape(1, 1, -1), (h, c))
        return (3 * self.head(x)).reshape(1, CHUNK, 7), h, c

    def play(self, inputs, steps=CHUNK, filler=None):
        h = c = torch.zeros(1, 1, 8)
        seen, actions = [inputs[0] if filler is None else filler] * HISTORY, []
        for step, row in enumerate(inputs):
            seen = [*seen[1:], row]
            if step % steps == 0:
                plan, h, c = self(torch.tensor(np.float32(seen)), h, c)
            actions.append(plan[0, step % steps].detach().numpy())
        return np.clip(actions, -1, 1)


def export(module, shapes, path, inputs=None, outputs=None, **options):
    examples = tuple(torch.zeros(shape) for shape in shapes)
    torch.onnx.export(module, examples, path, input_names=inputs, output_names=outputs, dynamo=False, **options)
    return path


def planner_file(folder, inputs=("obs", "h_in", "c_in"), outputs=("actions", "h_out", "c_out"), first=(1, HISTORY, 6)):
    return export(Planner(), [first, (1, 1, 8), (1, 1, 8)], folder / "planner.onnx", inputs, outputs)


def written(folder, body, signature="(float[1,6] obs) => (float[1,7] action)"):
    """A graph in ONNX's text form. `W` is a weight matrix."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "my" : 1]> g {signature} {{ {body} }}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(6, 7, dtype=np.float32), "W"))
    (folder / "written.onnx").write_bytes(model.SerializeToString())
    return folder / "written.onnx"


def test_a_feed_forward_graph_with_an_open_batch_and_statistics(tmp_path, run_import, play):
    network = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 7))
    path = export(network, [(2, 6)], tmp_path / "p.onnx", ["x"], dynamic_axes={"x": {0: "batch"}})
    np.savez(tmp_path / "stats.npz", mean=np.full(6, 0.5), std=np.full(6, 0.5), clip=2)
    ecm, report = run_import(path, "--normalise", tmp_path / "stats.npz", "--output-activation", "tanh")
    assert (ecm.contract.format, ecm.graph.content) == (2, path.read_bytes()) and report["difference"] < 1e-5
    expected = network(torch.tensor((2 * INPUTS - 1).clip(-2, 2))).tanh().detach()
    np.testing.assert_allclose(play(ecm, INPUTS), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("layout", "flags", "manner"),
    [
        ({}, [], {}),
        ({"inputs": None, "outputs": None}, [], {}),
        ({}, ["--chunk", 1], {"steps": 1}),
        ({}, ["--chunk", 3, "--history-fill", "zeros"], {"steps": 3, "filler": np.zeros(6)}),
        ({"first": (1, HISTORY * 6)}, ["--history", HISTORY], {}),
        ({"inputs": ["x", "p", "q"], "outputs": ["a", "r", "s"]}, ["--state", "q=s", "--state", "p=r"], {}),
    ],
)
def test_a_recurrent_chunked_graph_with_history(layout, flags, manner, tmp_path, run_import, play):
    ecm, report = run_import(planner_file(tmp_path, **layout), *flags)
    assert report["difference"] < 1e-5
    np.testing.assert_allclose(play(ecm, INPUTS), Planner().play(INPUTS, **manner), atol=1e-5, rtol=0)


def test_inputs_that_are_named_after_features_get_those(tmp_path, run_import, play):
    signature = "(float[1,3] cube_pos, float[1,3] robot0_eef_pos) => (float[1,7] action)"
    path = written(tmp_path, "x = Concat<axis=1>(cube_pos, robot0_eef_pos) action = MatMul(x, W)", signature)
    np.testing.assert_array_equal(play(run_import(path)[0], INPUTS)[:, :6], np.roll(INPUTS, 3, axis=1).clip(-1, 1))


@pytest.fixture
def program(tmp_path, run_import):
    """One skill in two phases, twice round. The first hands over on a predicate, or in the middle of a chunk."""
    first = {"name": "a", "skill": "s", "max_steps": 6, "until": "cube_pos[0] > 0"}
    data = {"name": "c", "task": "pick", "repeat": 2, "phases": [first, {"name": "b", "skill": "s", "max_steps": 5}]}
    return Program(build_composition(data, "test"), {"s": run_import(planner_file(tmp_path))[0]})


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_each_row_starts_afresh_at_every_phase_and_episode_as_on_the_robot(program, convert):
    layout = program.task.layout
    columns, seen = layout.columns(["robot0_eef_pos", "cube_pos"]), np.zeros((12, 5, layout.width))
    seen[:, :, columns] = np.float32(np.random.default_rng(0).normal(-0.7, 1, (12, 5, 6)))
    for _ in range(2):
        machine = program.start(np.arange(5), convert(seen[0]))
        turns = [machine.act(convert(features), convert(np.ones(5, bool))) for features in seen]
        actions, phases = np.array([t.actions.tolist() for t in turns]), np.array([t.phase.tolist() for t in turns])
        assert len({tuple(column) for column in phases.T}) > 2
        for row in range(5):
            parts = np.split(seen[:, row, columns], np.flatnonzero(np.diff(phases[:, row])) + 1)
            np.testing.assert_allclose(actions[:, row], np.concatenate([*map(Planner().play, parts)]), atol=1e-5)
            robot = Episode(pickle.loads(pickle.dumps(program)))
            named = [{name: features[where] for name, where in layout.slices.items()} for features in seen[:, row]]
            np.testing.assert_array_equal([robot.answer(each, None) for each in named], actions[:, row])


def test_a_probes_outcomes_do_not_depend_on_the_batch_or_the_threads(program):
    with NativeEngine(2) as two, NativeEngine(1) as one:
        together = two.run(program, np.arange(6))
        assert len(set(together.reward)) == 6
        for seed in (0, 3, 5):
            assert one.run(program, [seed]).to_json() == together[seed : seed + 1].to_json()


LINEAR = "y = MatMul(obs, W) "
BRANCH = "t () => (float[1,7] o) { o = my.Thing(y) }"
BAD_GRAPHS = {
    "custom operator 'my::Thing'": [f"{LINEAR} action = my.Thing(y)"],
    "custom operator '::Crop'": [f"{LINEAR} action = Crop(y)"],
    "'my::Thing'; only": [f"{LINEAR} action = If<then_branch={BRANCH}, else_branch={BRANCH}>(y)"],
    "'RandomNormalLike', which draws random numbers": [f"{LINEAR} action = RandomNormalLike(y)"],
    "onnx draws random numbers": [
        f"{LINEAR} p = Constant<value=float {{0.5}}>() on = Constant<value=bool {{1}}>()"
        "n = Constant<value=int64[2] {99, 7}>() z = Expand(y, n) d, kept = Dropout(z, p, on)"
        "share = Cast<to=1>(kept) action = ReduceMean<axes=[0]>(share)"
    ],
    "'Loop', which may never end": [f"{LINEAR} action = Loop(y)"],
    "more than the limit of 1,073,741,824 bytes": [
        f"{LINEAR} n = Constant<value=int64[2] {{100000000, 7}}>() z = Expand(y, n) action = ReduceMean<axes=[0]>(z)"
    ],
    "onnxruntime cannot load the graph": ["action = Relu(nothing)"],
    "gives NaN on sample inputs": [f"{LINEAR} action = Div(y, y)"],
    "is an image, tensor(float)": ["action = Relu(obs)", "(float[1,3,84,84] obs) => (float[1,3,84,84] action)"],
    "pass --history 2": ["action = Relu(obs)", "(float[1,12] obs) => (float[1,12] action)"],
    "export a batch of 1": ["action = MatMul(obs, W)", "(float[8,6] obs) => (float[8,7] action)"],
    "but the task takes 7 actions": ["action = Relu(obs)", "(float[1,6] obs) => (float[1,6] action)"],
    "pass --state goal=OUTPUT": ["action = MatMul(obs, W)", "(float[1,6] obs, float[1,3] goal) => (float[1,7] action)"],
}


@pytest.mark.parametrize("cause", BAD_GRAPHS)
def test_a_bad_graph_is_refused_with_its_cause(cause, tmp_path, run_import):
    assert cause in run_import(written(tmp_path, *BAD_GRAPHS[cause]), refused=True)


def wrapped(path, **wiring):
    """An ECM made without `import`, as anyone may propose one."""
    ports = {"observations": [{"name": "obs", "shape": [1, 6]}], "action": {"name": "action", "shape": [1, 7]}}
    header = {"task": "pick", "features": ["x"], "output": "linear", "onnx": {**ports, "action_size": 7, **wiring}}
    return encode(header, {"onnx": np.frombuffer(path.read_bytes(), np.uint8)})


def test_external_data_is_taken_in_by_import_and_refused_by_the_reader(tmp_path, run_import, play, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = written(tmp_path, "action = MatMul(obs, W)")
    assert parse_ecm(wrapped(path)).action_size == 7
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0, location="w.data")
    assert "external data" in refusal(Code.BAD_FILE, parse_ecm, wrapped(path))
    content = run_import(path)[0].content
    (tmp_path / "w.data").write_bytes(b"short")
    assert "'w.data' is cut short" in run_import(path, refused=True)
    (tmp_path / "w.data").unlink()
    assert "w.data does not exist" in run_import(path, refused=True)
    np.testing.assert_array_equal(play(parse_ecm(content), INPUTS)[:, :6], INPUTS.clip(-1, 1))


@pytest.mark.parametrize("location", ["../w.data", "{}/w.data", "link.data", "up/w.data", "..", ""])
def test_external_data_is_read_only_from_the_graphs_own_folder(location, tmp_path, run_import):
    model = onnx.load(written(tmp_path, "action = MatMul(obs, W)"))
    onnx.save(model, tmp_path / "p.onnx", save_as_external_data=True, size_threshold=0, location="w.data")
    (folder := tmp_path / "inner").mkdir()
    (folder / "link.data").symlink_to("../w.data")
    (folder / "up").symlink_to("..")
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    (folder / "p.onnx").write_bytes(model.SerializeToString())
    assert "outside the graph's own folder" in run_import(folder / "p.onnx", refused=True)


class Joined(nn.Linear):
    def forward(self, *parts):
        return super().forward(torch.cat([part.flatten(1) for part in parts], 1))


def test_several_inputs_are_filled_in_order_only_where_no_other_order_fits(tmp_path, run_import, play):
    network, names = Joined(12, 7), ["observation.state", "observation.environment_state"]
    path = export(network, [(1, 5), (1, 7)], tmp_path / "p.onnx", names)
    features, inputs = ("robot0_eef_pos", "robot0_gripper_qpos", "cube_pos", "cube_quat"), np.tile(INPUTS, 2)
    mixed = "cube_quat,robot0_gripper_qpos,cube_pos,robot0_eef_pos"
    assert "pass --input NAME=FEATURE" in run_import(path, features=mixed, refused=True)
    pairs = f"{names[0]}=robot0_eef_pos,robot0_gripper_qpos", f"{names[1]}=cube_pos", f"{names[1]}=cube_quat"
    flags = [f"--input={pair}" for pair in pairs]
    expected = network(torch.tensor(inputs)).detach().clip(-1, 1)
    ecm, _ = run_import(path, features=",".join(features))
    np.testing.assert_allclose(play(ecm, inputs), expected, atol=1e-5, rtol=0)
    ecm, _ = run_import(path, *flags, features=mixed)
    assert ecm.contract.features == features[2:] + features[:2]
    np.testing.assert_allclose(play(ecm, np.roll(inputs, 7, axis=1)), expected, atol=1e-5, rtol=0)

    equal = export(Joined(6, 7), [(1, 3), (1, 3)], tmp_path / "equal.onnx", names)
    assert "it reads observation.state 3, observation.environment_state 3" in run_import(equal, refused=True)


def test_a_history_can_be_laid_out_term_by_term(tmp_path, run_import, play):
    network, flags = nn.Linear(HISTORY * 6, 7), ("--history", HISTORY, "--history-order", "term")
    path = export(network, [(1, HISTORY * 6)], tmp_path / "p.onnx")
    seen = np.array([INPUTS[np.arange(step - 2, step + 1).clip(0)] for step in range(len(INPUTS))])
    by_term = torch.tensor(np.hstack([seen[:, :, :3].reshape(-1, 9), seen[:, :, 3:].reshape(-1, 9)]))
    ecm, by_step = run_import(path, *flags)[0], run_import(path, *flags[:2])[0]
    np.testing.assert_allclose(play(ecm, INPUTS), network(by_term).detach().clip(-1, 1), atol=1e-5, rtol=0)
    assert ecm.graph.wiring == by_step.graph.wiring, "a released robot must be able to run it"
    assert summarise(ecm).fingerprint != summarise(by_step).fingerprint
    assert "needs a flat input" in run_import(planner_file(tmp_path), *flags, refused=True)
    assert "needs --history" in run_import(written(tmp_path, "action = MatMul(obs, W)"), *flags[2:], refused=True)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 6))

    def forward(self, x):
        self.total += x
        return self.total


@pytest.mark.filterwarnings("ignore")
def test_the_command_that_is_printed_for_torchscript_converts_it(tmp_path, run_import, play):
    def follow_advice(module):
        torch.jit.script(module).save(path := tmp_path / "it's a policy.pt")
        (code,) = shlex.split(run_import(path, refused=True).partition(": python -c ")[2])
        exec(code, {})
        return path.with_suffix(".converted.onnx")

    network = nn.Sequential(nn.Linear(6, 8), nn.SELU(), nn.Linear(8, 7))
    ecm, _ = run_import(follow_advice(network))
    np.testing.assert_allclose(play(ecm, INPUTS), network(torch.tensor(INPUTS)).detach().clip(-1, 1), atol=1e-5)
    with pytest.raises(AssertionError, match="it has memory"):
        follow_advice(nn.Sequential(Remembering(), network))


def test_the_reader_holds_a_graph_to_its_wiring_and_its_limits(tmp_path, monkeypatch):
    path = written(tmp_path, "action = MatMul(obs, W)")
    assert "does not hold 2 action(s)" in refusal(Code.BAD_FILE, parse_ecm, wrapped(path, chunk=2))
    assert "unknown key 'noise'" in refusal(Code.BAD_FILE, parse_ecm, wrapped(path, noise=1))
    wide = wrapped(path, action={"name": "action", "shape": [2, 7]})
    assert "must give floats of shape (2, 7)" in refusal(Code.BAD_WEIGHTS, parse_ecm, wide)
    huge = wrapped(path, states=[{"name": "h", "output": "h", "shape": [10**6, 10**6]}])
    assert "limit of 4,194,304 values" in refusal(Code.BAD_FILE, parse_ecm, huge)
    assert "limit of 50,000 nodes" in refusal(
        Code.BAD_FILE, parse_ecm, wrapped(written(tmp_path, "y = Abs(y) " * 50_001))
    )

    monkeypatch.setattr(graph, "MAX_TRIAL_SECONDS", 0.01)
    products = " ".join(f"m{number + 1} = MatMul(m{number}, m{number})" for number in range(500))
    body = f"n = Constant<value=int64[2] {{999, 999}}>() m0 = ConstantOfShape(n) {products} r = ReduceMax(m500)"
    slow = wrapped(written(tmp_path, f"{body} {LINEAR} action = Add(y, r)"))
    assert "takes longer than the limit" in refusal(Code.BAD_WEIGHTS, parse_ecm, slow)


def test_a_damaged_graph_is_refused_or_runs_within_bounds(tmp_path, play):
    content = wrapped(path := written(tmp_path, f"{LINEAR} action = Tanh(y)"))

    @given(st.integers(1, path.stat().st_size), st.integers(1, 255))
    def check(from_end, flipped):
        damaged = bytearray(content)
        damaged[-from_end] ^= flipped
        try:
            ecm = parse_ecm(bytes(damaged))
        except MarshalError as error:
            assert error.code in (Code.BAD_FILE, Code.BAD_WEIGHTS)
        else:
            assert not (abs(play(ecm, INPUTS[:1])) > 1).any()

    check()


def test_a_graph_that_fails_or_overflows_on_some_input_gives_nan(tmp_path, play):
    lookup = "top = ReduceMax<axes=[1], keepdims=0>(obs) row = Cast<to=7>(top) action = Gather(W, row)"
    for body in (lookup, f"{LINEAR} action = Exp(y)"):
        actions = play(parse_ecm(wrapped(written(tmp_path, body))), [[0] * 6, [999] * 6])
        assert np.isnan(actions).any(axis=1).tolist() == [False, True]


def test_without_onnxruntime_it_says_what_to_install(tmp_path, monkeypatch):
    content = wrapped(written(tmp_path, "action = MatMul(obs, W)"))
    monkeypatch.setattr(graph, "onnx_libraries", graph.onnx_libraries.__wrapped__)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnx onnxruntime" in refusal(Code.UNAVAILABLE, parse_ecm, content)
