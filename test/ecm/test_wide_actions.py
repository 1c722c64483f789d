"""Imports for a task whose actions begin with gains."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC

from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.ecm.save_ecm import save_ecm

LOW, HIGH = np.float32([0] * 6 + [-1] * 7), np.float32([300] * 6 + [1] * 7)
INPUTS = np.random.default_rng(0).normal(size=(20, 6))


@pytest.fixture
def stiff(tmp_path, run_import):
    path = tmp_path / "task.yaml"
    path.write_text("{base: pick, action_size: 13, controller: {options: {impedance_mode: variable_kp}}}")
    return lambda file, *flags, **keys: run_import(file, "--task", path, *flags, **keys)


def model(kind, low, high):
    env = gymnasium.Env()
    env.observation_space, env.action_space = gymnasium.spaces.Box(-9, 9, (6,)), gymnasium.spaces.Box(low, high)
    return kind(
        "MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0, **({"buffer_size": 1} if kind is SAC else {})
    )


def test_a_network_keeps_its_gains_or_is_stretched_onto_them(tmp_path, stiff, play):
    weight, bias = np.eye(13, 6), np.array([150.0] * 6 + [0.5] * 7)
    torch.save({"0.weight": torch.tensor(weight), "0.bias": torch.tensor(bias)}, file := tmp_path / "policy.pt")
    ecm, _ = stiff(file, "--output-activation", "linear")
    assert (ecm.contract.format, ecm.contract.action_options) == (3, {"impedance_mode": "variable_kp"})
    assert play(ecm, INPUTS) == pytest.approx(INPUTS @ weight.T + bias)
    assert "--rescale-actions" in stiff(file, refused=True)
    squashed = (np.tanh(INPUTS @ weight.T + bias) + 1) / 2
    assert play(stiff(file, "--rescale-actions")[0], INPUTS) == pytest.approx(LOW + (HIGH - LOW) * squashed)


@pytest.mark.parametrize("kind", [SAC, PPO])
def test_a_zip_acts_within_its_own_space_or_is_stretched_from_it(kind, tmp_path, stiff, play):
    (own := model(kind, LOW, HIGH)).save(file := tmp_path / "model.zip")
    expected = pytest.approx(own.predict(INPUTS, deterministic=True)[0], rel=1e-4, abs=1e-4)
    assert play(stiff(file)[0], INPUTS) == expected
    with pytest.warns(UserWarning, match="clip_actions=False"):
        save_ecm(own, tmp_path / "ecm", "pick", ["a"])
    save_ecm(own, tmp_path / "ecm", "pick", ["a"], clip_actions=False)
    assert play(load_ecm(tmp_path / "ecm"), INPUTS) == expected

    (unit := model(kind, -np.ones_like(LOW), np.ones_like(LOW))).save(file)
    assert "--rescale-actions" in stiff(file, refused=True)
    stretched = LOW + (HIGH - LOW) * (unit.predict(INPUTS, deterministic=True)[0] + 1) / 2
    assert play(stiff(file, "--rescale-actions")[0], INPUTS) == pytest.approx(stretched, rel=1e-4, abs=1e-4)
