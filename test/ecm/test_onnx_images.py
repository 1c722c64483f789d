"""Camera policies, against the torch modules that they were exported from."""

import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Dict
from PIL import Image
from stable_baselines3.common.policies import ActorCriticCnnPolicy, MultiInputActorCriticPolicy
from torch import nn

import command_line
from skill_marshal_core.ecm import graph
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.policies.surroundings import Surroundings
from skill_marshal_core.sim.worlds import open_world
from skill_marshal_core.tasks.spec import load_task

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor")

WRIST, FRONT, HAND = "robot0_eye_in_hand_image", "agentview_image", "robot0_eef_pos"
H, W, STEPS = 36, 48, 5
RANDOM = np.random.default_rng(0)
PICTURES = {name: RANDOM.integers(256, size=(STEPS, H, W, 3), dtype=np.uint8) for name in (WRIST, FRONT)}
STATES = np.float32(RANDOM.normal(size=(STEPS, 3)))


class Reader(nn.Module):
    """Gives every value of every input a weight of its own, so that any mix-up changes the action."""

    def __init__(self, examples):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(nn.Linear(each.numel(), 7) for each in examples)

    def forward(self, *inputs):
        inputs = [each * 0.004 if each.dtype == torch.uint8 else each for each in inputs]
        return sum(layer(each.reshape(1, -1)) for layer, each in zip(self.layers, inputs, strict=True)).tanh()


@pytest.fixture
def bring(tmp_path):
    """Exports a module and imports it. Gives the ECM and its notes, or the message if it must be refused."""

    def run(module, examples, *flags, features=WRIST, open_axes=None, size=(H, W), cameras=None, refused=False):
        cameras = cameras or ("robot0_eye_in_hand", "agentview")
        task, policy, out = (tmp_path / name for name in ("task.yaml", "policy.onnx", "skill"))
        task.write_text(yaml.safe_dump({"base": "pick", "cameras": {name: list(size) for name in cameras}}))
        axes = {name: {axis: f"{name}_{axis}" for axis in each} for name, each in (open_axes or {}).items()}
        names = {"input_names": list(examples), "output_names": ["action"], "dynamic_axes": axes}
        torch.onnx.export(module.eval(), tuple(examples.values()), policy, dynamo=False, **names)
        out.unlink(missing_ok=True)
        listed = ["--features", features] if features else []
        code, report = command_line.run("import", policy, "--task", task, *listed, "-o", out, *flags)
        assert (code, out.exists()) == ((2, False) if refused else (0, True)), report
        return report["message"] if refused else (load_ecm(out), "\n".join(report["notes"]))

    return run


def actions_of(ecm):
    around = Surroundings(np.zeros(1, int), np.zeros(1, int), lambda name, _: PICTURES[name][around.steps])
    run, actions = Policy(ecm, np.arange(ecm.input_size)).start(around), np.zeros((STEPS, 1, 7))
    for state, action in zip(STATES, actions, strict=True):
        run.act(state[None].astype(float), np.ones(1, bool), action)
        around.steps += 1
    return actions[:, 0]


def assert_same(ecm, module, inputs_at):
    with torch.no_grad():
        expected = torch.cat([module(*inputs_at(step).values()) for step in range(STEPS)]).clip(-1, 1)
    np.testing.assert_allclose(actions_of(ecm), expected, atol=2e-5)


def frames(step, count=1, name=WRIST):
    """(count, H, W, 3), the oldest first."""
    return torch.tensor(PICTURES[name][np.arange(step + 1 - count, step + 1).clip(0)])


def first(step, count=1, name=WRIST):
    return frames(step, count, name).permute(0, 3, 1, 2) / 255


def hand(step):
    return torch.tensor(STATES[step][None])


@pytest.mark.parametrize(
    ("image", "open_axes", "flags"),
    [
        (first, [], []),
        (first, [0, 2, 3], []),
        (lambda step: first(step)[0], [], []),
        (frames, [0, 1, 2], []),
        (lambda step: frames(step) / 255, [], []),
        (lambda step: first(step, 3)[None], [0], []),
        (lambda step: frames(step, 2)[None], [], []),
        (lambda step: frames(step, 2)[None], [0, 1], ["--history", 2]),
        (lambda step: first(step, 4), [], ["--history", 4]),
        (lambda step: first(step, 3).reshape(1, 9, H, W), [], []),
        (lambda step: first(step, 2).reshape(1, 6, H, W), [1], ["--history", 2]),
        (lambda step: torch.cat(list(frames(step, 2)), dim=2)[None], [], []),
        (lambda step: first(step).flip(2), [], ["--image-flip"]),
        (lambda step: first(step) * 2 - 1, [], ["--image-mean", 0.5, "--image-std", "1/2"]),
    ],
)
def test_the_layout_is_read_from_the_shape(bring, image, open_axes, flags):
    def inputs_at(step):
        return {HAND: hand(step), WRIST: image(step)}

    module = Reader(inputs_at(0).values())
    ecm, notes = bring(module, inputs_at(0), *flags, features=f"{WRIST},{HAND}", open_axes={WRIST: open_axes})
    assert_same(ecm, module, inputs_at)
    assert (ecm.contract.features, ecm.contract.images[WRIST].size) == ((WRIST, HAND), (H, W))
    assert ("gets its images upside down" if "--image-flip" in flags else "gets its images upright") in notes


def test_two_cameras_with_other_names_and_histories_need_no_list_of_features(bring):
    def inputs_at(step):
        past = torch.tensor(STATES[[max(step - 1, 0), step]])[None]
        return {"top": frames(step, name=FRONT), "state": past, "side": first(step, 2)[None]}

    module = Reader(inputs_at(0).values())
    mapped = ("--input", f"side={WRIST}", "--input", f"top={FRONT}", "--input", f"state={HAND}")
    assert_same(bring(module, inputs_at(0), *mapped, features="")[0], module, inputs_at)
    message = bring(module, inputs_at(0), features=f"{WRIST},{FRONT},{HAND}", refused=True)
    assert f"no input takes the image '{WRIST}'; pass --input NAME={WRIST}" in message


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 7, 2, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1), nn.GroupNorm(2, 8), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1))
        self.head = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 7))

    def forward(self, image):
        maps = self.stem(image)
        return self.head(maps + self.block(maps))


def test_a_residual_network_on_an_image_alone_takes_imagenets_statistics(bring):
    mean, std = (torch.tensor(each)[:, None, None] for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    flags = ("--image-mean", "0.485,0.456,0.406", "--image-std", "[0.229, 0.224, 0.225]")
    ecm, notes = bring(module := Residual(), {"pixels": first(0)}, *flags)
    assert_same(ecm, module, lambda step: {"pixels": (first(step) - mean) / std})
    assert f"pixels takes {WRIST}: 36 by 48 pixels, RGB, channels first, as floats from 0 to 1, less (0.485," in notes


class Deterministic(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, image, state=None):
        return 30 * self.policy._predict(image if state is None else {"view": image, "hand": state}, deterministic=True)


def test_stable_baselines_policies_divide_by_255_themselves(bring):
    view, actions = Box(0, 255, (3, H, W), np.uint8), Box(-1, 1, (7,))
    both = Dict({"view": view, "hand": Box(-9, 9, (3,))})
    module = Deterministic(MultiInputActorCriticPolicy(both, actions, lambda _: 0, ortho_init=False))

    def inputs_at(step):
        return {"view": frames(step).permute(0, 3, 1, 2), "hand": hand(step)}

    assert_same(bring(module, inputs_at(0), features=f"{HAND},{WRIST}")[0], module, inputs_at)
    module = Deterministic(ActorCriticCnnPolicy(view, actions, lambda _: 0, ortho_init=False))
    assert "if so, pass --image-std 1/255" in bring(module, {"input": first(0)})[1]
    ecm, notes = bring(module, {"input": first(0)}, "--image-std", "1/255")
    assert_same(ecm, module, lambda step: {"input": first(step) * 255})
    assert "--image-std" not in notes


@pytest.mark.parametrize(
    ("cause", "shapes", "flags", "how"),
    [
        ("images of 96 by 96 pixels, but the task gives", {WRIST: (1, 3, 96, 96)}, [], {}),
        ("images of 48 by 36 pixels", {WRIST: (1, W, H, 3)}, [], {}),
        ("is no RGB image", {WRIST: (1, 1, 32, 32)}, [], {"size": (32, 32)}),
        ("is no RGB image", {WRIST: (1, 3 * H * W)}, [], {}),
        ("could come first or last", {WRIST: (1, 3, 3, 3)}, [], {"size": (3, 3)}),
        ("could come first or last", {WRIST: (1, 3, H, W)}, [], {"open_axes": {WRIST: [0, 1, 2, 3]}}),
        ("number of frames open", {WRIST: (1, 2, 3, H, W)}, [], {"open_axes": {WRIST: [1]}}),
        ("may be a batch or a history", {WRIST: (2, 3, H, W)}, [], {}),
        ("not hold the 3 frames of --history", {WRIST: (1, 6, H, W)}, ["--history", 3], {}),
        ("takes one frame, and not the 3", {WRIST: (1, 3, H, W)}, ["--history", 3], {}),
        (f"no input takes the image '{WRIST}'", {FRONT: (1, 3, H, W)}, [], {}),
        (f"no input takes the image '{WRIST}'", {"obs": (1, 3)}, [], {"features": f"{WRIST},{HAND}"}),
        (f"its input '{FRONT}' is an image", {WRIST: (1, 3, H, W), FRONT: (1, 3, H, W)}, [], {}),
        (f"has no input for '{HAND}'", {WRIST: (1, 3, H, W)}, [], {"features": f"{WRIST},{HAND}"}),
        (f"its input '{HAND}' is neither", {WRIST: (1, 3, H, W), HAND: (1, 3)}, [], {}),
        ("needs an input of its own", {"x": (1, 3, H, W)}, ["--input", f"x={WRIST},{FRONT}"], {"features": ""}),
        (f"valid choices: {FRONT}, {WRIST}", {"x": (1, 3, H, W)}, [], {"features": "wrist_image"}),
        ("unknown camera 'wrist'; valid choices: frontview", {"x": (1, 3, H, W)}, [], {"cameras": ["wrist"]}),
        ("colour images only", {"x": (1, 3, H, W)}, [], {"features": "agentview_depth"}),
        ("less than or equal to 2048", {WRIST: (1, 3, H, W)}, [], {"size": (4000, 4000)}),
        (
            "more than the limit of 33,554,432",
            {WRIST: (1, 9, H, W)},
            [],
            {"size": (2048, 2048), "open_axes": {WRIST: [2, 3]}},
        ),
        ("one number, or three", {WRIST: (1, 3, H, W)}, ["--image-mean", "0.5,0.5"], {}),
        ("must be above zero", {WRIST: (1, 3, H, W)}, ["--image-std", "0"], {}),
        ("--image-flip does not apply", {"obs": (1, 3)}, ["--image-flip"], {"features": HAND}),
        ("say what it reads", {"obs": (1, 3)}, [], {"features": ""}),
    ],
)
def test_what_does_not_fit_or_is_ambiguous_is_refused(bring, cause, shapes, flags, how):
    examples = {name: torch.zeros(shape) for name, shape in shapes.items()}
    assert cause in bring(Reader(examples.values()), examples, *flags, **how, refused=True)


def test_a_delay_goes_into_the_contract_of_a_policy_whose_chunks_are_long_enough(bring):
    chunks = nn.Sequential(nn.Flatten(), nn.Linear(3 * H * W, 28), nn.Unflatten(1, (4, 7)))
    assert bring(chunks, {WRIST: first(0)}, "--delay", 2)[0].contract.delay == 2
    assert "needs chunks of at least 6" in bring(chunks, {WRIST: first(0)}, "--delay", 3, refused=True)


def test_bytes_take_no_mean(bring):
    assert "takes the bytes" in bring(Reader([frames(0)]), {WRIST: frames(0)}, "--image-mean", 0.5, refused=True)


def test_the_check_sees_an_image_that_is_fed_wrongly(bring, monkeypatch):
    feed = graph.image_input
    monkeypatch.setattr(graph, "image_input", lambda port, given, dtype: feed(port, given[:, ::-1], dtype))
    assert "actions differ from its own" in bring(Residual(), {WRIST: first(0)}, refused=True)


def test_the_preview_shows_each_camera_the_way_up_that_the_network_gets_it(bring, tmp_path):
    examples, picture = {WRIST: first(0), FRONT: first(0)}, tmp_path / "seen.png"
    bring(Reader(examples.values()), examples, "--image-flip", "--preview", picture, features=f"{WRIST},{FRONT}")
    world = open_world(load_task(str(tmp_path / "task.yaml")))
    world.reset(np.zeros(1, int))
    upright = np.hstack([world.images(name, np.zeros(1, int))[0] for name in examples])
    assert upright.std() > 10
    np.testing.assert_array_equal(Image.open(picture), upright[::-1])
