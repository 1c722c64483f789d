"""Students that read images, and the one that ships."""

from pathlib import Path

import numpy as np
import pytest
import torch

from camera_skills import WRIST, camera_file, camera_task
from command_line import run
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import load_ecm, parse_ecm
from skill_marshal_core.ecm.summary import summarise
from skill_marshal_core.errors import Code
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.policies.surroundings import Surroundings
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.worlds import open_world
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_core.training.camera_network import CameraNetwork
from skill_marshal_core.training.imitation import Pupil
from skill_marshal_core.training.workbench import episode_seeds
from support import refusal

IMAGE, HAND = f"{WRIST}_image", "robot0_eef_pos"
TASK = Path(__file__).parents[2] / "examples" / "pick_by_eye.yaml"


@pytest.mark.parametrize(
    ("size", "features"), [((84, 84), (HAND, IMAGE)), ((141, 301), (IMAGE, "agentview_image")), ((1, 5), (IMAGE,))]
)
def test_the_ecm_acts_as_the_network_and_can_be_resumed(size, features):
    task, rng = camera_task(size=size, cameras=(WRIST, "agentview")), np.random.default_rng(0)
    torch.manual_seed(0)
    network = CameraNetwork(task, features, (16, 8))
    for weight in network.eyes.parameters():
        weight.data *= 3
    states = np.float32(rng.normal(size=(4, len(network.columns))))
    pictures = {name: rng.integers(256, size=(4, *size, 3), dtype=np.uint8) for name in task.images}
    network.calibrate(states, whiten=True)
    ecm, actions = network.export("student", {}), np.zeros((4, 7))
    around = Surroundings(np.zeros(4, int), np.zeros(4, int), lambda name, rows: pictures[name][rows])
    Policy(ecm, np.arange(ecm.input_size)).start(around).act(states, np.ones(4, bool), actions)
    expected = network(torch.tensor(states), *network.shrink(pictures)).detach().clip(-1, 1)
    # An image that is shrunk for training is rounded to bytes, and the graph's is not.
    np.testing.assert_allclose(actions, expected, atol=1e-5 if max(size) <= 128 else 2e-3)
    assert summarise(CameraNetwork.resume(task, ecm).export("again", {})).fingerprint == summarise(ecm).fingerprint


def test_what_cannot_be_trained_on_images_is_refused(tmp_path):
    task = camera_task()
    assert "only if" in refusal(Code.BAD_FILE, CameraNetwork.resume, task, parse_ecm(camera_file(task)))
    for cause, flags in {
        "only the method 'distil'": ("--features", IMAGE),
        f"did you mean '{IMAGE}'": ("--method", "distil", "--features", f"{IMAGE}s"),
    }.items():
        code, report = run("train", TASK, "-o", tmp_path / "a.safetensors", *flags)
        assert (code, cause in report["message"]) == (2, True)


def test_a_student_studies_each_image_with_its_state_and_resumes_to_the_same_bits(tmp_path, monkeypatch):
    (task := tmp_path / "task.yaml").write_text(f"{{base: pick, horizon: 4, cameras: {{{WRIST}: [24, 32]}}}}")
    flags = ("--method", "distil", "--features", f"{IMAGE},{HAND}", "--rounds", 2, "--episodes", 2, "--updates", 3)
    study, lessons = Pupil.study, []

    def stop_at_the_second(pupil, *lesson):
        lessons.append(lesson)
        if len(lessons) == 2:
            raise KeyboardInterrupt
        study(pupil, *lesson)

    monkeypatch.setattr(Pupil, "study", stop_at_the_second)
    assert run("train", task, "-o", tmp_path / "a.safetensors", *flags)[0] != 0
    made = [run("train", task, "-o", tmp_path / f"{name}.safetensors", *flags)[1]["ecms"][0]["id"] for name in "ab"]
    assert (made[0], len(lessons)) == (made[1], 5)

    world, (states, _, (pictures,)) = open_world(load_task(str(task))), lessons[0]
    np.testing.assert_array_equal(world.reset(episode_seeds(42, 0, 2)).features, states[:2])
    np.testing.assert_array_equal(world.images(IMAGE, np.arange(2)), pictures[:2])


def test_the_shipped_student_picks_without_the_cubes_pose():
    task, ecm = load_task(str(TASK)), load_ecm(shipped_skill("pick_by_eye/main"))
    assert all(name.startswith("robot0_") for name in ecm.contract.features)
    assert rollout(open_world(task), Program(atomic(task), {"atomic": ecm}), np.arange(6)).successes >= 5
    assert CameraNetwork.resume(task, ecm).parent == ecm.id
