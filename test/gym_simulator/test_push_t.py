"""PushT with pixels, as its authors publish it."""

import gymnasium
import numpy as np
import pytest
import yaml

from command_line import run
from skill_marshal_core.bench.gymnasium import push_t
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.simulators import task_software

pytest.importorskip("gym_pusht")


def test_its_packages_versions_are_recorded():
    task = push_t("pixels_agent_pos", 10)
    assert (task.features, task.images["pixels"].size, task.rate) == ({"agent_pos": 2}, (96, 96), 10)
    assert task_software(task).keys() >= {"gymnasium", "gym-pusht", "pymunk", "pygame"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_imported_pixel_policy_runs_the_episodes_that_it_runs_in_a_plain_loop(tmp_path):
    """The network learns to find the block in the picture, and drives the pusher there."""
    torch, onnxruntime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    task, seeds = push_t("pixels", 12), np.arange(6)
    env, nn = gymnasium.make(task.environment, **task.options), torch.nn
    shown = [env.reset(seed=1000 + number) for number in range(100)]
    pictures = torch.tensor(np.array([picture for picture, _ in shown])).permute(0, 3, 1, 2) / 255
    places = torch.tensor(np.array([info["block_pose"][:2] for _, info in shown])).float()
    network = nn.Sequential(nn.AvgPool2d(16), nn.Flatten(), nn.Linear(108, 2)).requires_grad_(False)
    rows = network[:2](pictures).double()
    centred = rows - rows.mean(0)
    weight = torch.linalg.solve(centred.T @ centred + 0.1 * torch.eye(108), centred.T @ places.double())
    network[2].weight[:], network[2].bias[:] = weight.T, places.mean(0) - rows.mean(0) @ weight
    torch.onnx.export(network, pictures[:1], tmp_path / "finder.onnx", input_names=["observation"], dynamo=False)

    (tmp_path / "task.yaml").write_text(yaml.safe_dump(task.model_dump(mode="json")))
    files = (tmp_path / "finder.onnx", "--task", tmp_path / "task.yaml", "-o", tmp_path / "finder.safetensors")
    code, answer = run("import", *files, "--features", "observation")
    assert code == 0 and "--rescale-actions" not in str(answer), answer
    squashed = nn.Sequential(network, nn.Tanh())
    torch.onnx.export(squashed, pictures[:1], tmp_path / "unit.onnx", input_names=["observation"], dynamo=False)
    unit = run("import", tmp_path / "unit.onnx", *files[1:4], tmp_path / "unit", "--features", "observation")
    assert "see --rescale-actions" in str(unit[1])
    program = Program(atomic(task), {"atomic": load_ecm(files[-1])})
    with Engines(1) as engines:
        episodes = engines.choose("auto", program, len(seeds)).engine.run(program, seeds)

    session, rewards, touched = onnxruntime.InferenceSession(files[0]), np.zeros(len(seeds)), set()
    for seed in seeds:
        picture, _ = env.reset(seed=int(seed))
        for _ in range(task.horizon):
            (action,) = session.run(None, {"observation": np.float32(picture.transpose(2, 0, 1)[None]) / 255})
            picture, reward, _, _, info = env.step(action[0].clip(0, 512))
            rewards[seed] += reward
            touched |= {seed} if info["n_contacts"] else set()
    assert len(touched) >= 4 and rewards.any()
    assert np.allclose(episodes.reward, rewards, atol=1e-3)
