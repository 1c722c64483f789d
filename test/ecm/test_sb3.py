"""Stable-Baselines3 models, really trained, against their own `predict`."""

import base64
import io
import json
import pickle
import subprocess
import sys
import zipfile
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from command_line import run
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.ecm.save_ecm import save_ecm
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.tasks.spec import load_task

FEATURES = ["robot0_eef_pos", "cube_pos"]
FLAT, HALF = Box(-np.inf, np.inf, (6,)), Box(-np.inf, np.inf, (3,))
UNIT = Box(-1, 1, (7,))
LOPSIDED = Box(np.float32([-0.5, 0, -1, -0.123456, -2, -0.1, -1]), np.float32([0.25, 1, 1, 0.7, 3, 0.1, 0]))
MEAN, SPREAD = np.array([0.1, -0.2, 1.0, 0.0, 0.3, 0.8312]), np.array([0.1, 0.2, 0.05, 1.0, 0.02, 1e-5])
INPUTS = np.float32(MEAN + SPREAD * np.random.default_rng(1).normal(0, 2, (200, 6)))


class Reach(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), -float(np.square(action - 0.3).sum()), False, False, {}

    def observe(self):
        return shaped(np.float32(self.np_random.normal(MEAN, SPREAD)), self.observation_space)


def shaped(values, space):
    return dict(zip(FEATURES, np.split(values, 2, axis=-1), strict=True)) if isinstance(space, Dict) else values


def train(algorithm, observations=FLAT, actions=UNIT, wrap=lambda env: env, policy=(), **settings):
    settings |= {"n_steps": 16, "n_epochs": 2} if algorithm is PPO else {"learning_starts": 24, "buffer_size": 32}
    name = "MultiInputPolicy" if isinstance(observations, Dict) else "MlpPolicy"
    env, policy = wrap(DummyVecEnv([lambda: Reach(observations, actions)])), {"net_arch": [16, 8], **dict(policy)}
    return algorithm(name, env, learning_rate=0.03, batch_size=8, policy_kwargs=policy, seed=0, **settings).learn(32)


def predicted(model):
    observations, normaliser = shaped(INPUTS, model.observation_space), model.get_vec_normalize_env()
    return model.predict(normaliser.normalize_obs(observations) if normaliser else observations, deterministic=True)[0]


def saved(model, folder):
    model.save(folder / "model.zip")
    return folder / "model.zip"


def rewritten(path, **members):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()} | members
    with zipfile.ZipFile(path, "w") as new:
        for name, content in members.items():
            new.writestr(name, content)
    return path


@pytest.mark.parametrize("algorithm", [SAC, TD3, PPO])
def test_a_normalised_and_rescaled_model_gives_the_same_actions(algorithm, tmp_path, run_import, play):
    model = train(algorithm, actions=LOPSIDED, wrap=lambda env: VecNormalize(env, clip_obs=2.0))
    normaliser, expected = model.get_vec_normalize_env(), predicted(model).clip(-1, 1)
    assert (abs(normaliser.normalize_obs(INPUTS)) == 2).any() and expected.std(axis=0).max() > 0.01

    assert save_ecm(model, tmp_path / "saved.safetensors", "pick", FEATURES) < 1e-5
    moments = normaliser.obs_rms
    np.savez(tmp_path / "stats.npz", mean=moments.mean, std=np.sqrt(moments.var + normaliser.epsilon), clip=2)
    imported, report = run_import(saved(model, tmp_path), "--normalise", tmp_path / "stats.npz")
    assert report["difference"] < 1e-5 and "--rescale-actions" in report["notes"][-1]
    for ecm in (load_ecm(tmp_path / "saved.safetensors"), imported):
        load_task("pick").check_fits(ecm, "it")
        assert ecm.contract.format == 2
        np.testing.assert_allclose(play(ecm, INPUTS), expected, atol=1e-5, rtol=0)
    on_device = torch.zeros(200, 7, dtype=torch.float64)
    Policy(imported, np.arange(6)).act(torch.tensor(INPUTS).double(), torch.ones(200, dtype=bool), on_device)
    np.testing.assert_allclose(on_device, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("algorithm", "settings", "number"),
    [
        (SAC, {}, 1),
        (TD3, {"policy": {"activation_fn": torch.nn.ELU}}, 1),
        (PPO, {"policy": {"net_arch": []}}, 1),
        (SAC, {"use_sde": True, "policy": {"clip_mean": 0.1}}, 2),
        (PPO, {"use_sde": True, "policy": {"squash_output": True}}, 1),
    ],
)
def test_a_zip_alone_is_enough_without_normalisation(algorithm, settings, number, tmp_path, run_import, play):
    model = train(algorithm, **settings)
    ecm, _ = run_import(saved(model, tmp_path))
    assert ecm.contract.format == number
    np.testing.assert_allclose(play(ecm, INPUTS), predicted(model), atol=1e-5, rtol=0)


@pytest.mark.parametrize("algorithm", [SAC, PPO])
def test_an_action_space_can_be_stretched_onto_robosuites(algorithm, tmp_path, run_import, play):
    model = train(algorithm, actions=LOPSIDED)
    ecm, _ = run_import(saved(model, tmp_path), "--rescale-actions")
    np.testing.assert_allclose(play(ecm, INPUTS), model.policy.scale_action(predicted(model)), atol=1e-5, rtol=0)


def test_a_dict_observation_keeps_the_models_order_and_its_choice_of_normalised_keys(tmp_path, run_import, play):
    space = Dict(dict.fromkeys(FEATURES, HALF))
    model = train(TD3, space, wrap=lambda env: VecNormalize(env, norm_obs_keys=["robot0_eef_pos"], clip_obs=1.0))
    save_ecm(model, tmp_path / "saved.safetensors", "pick", FEATURES)
    ecm = load_ecm(tmp_path / "saved.safetensors")
    assert ecm.contract.features == run_import(saved(model, tmp_path))[0].contract.features == tuple(FEATURES[::-1])
    model.get_vec_normalize_env().save(tmp_path / "stats.pkl")
    for each in (ecm, run_import(tmp_path / "model.zip", "--normalise", tmp_path / "stats.pkl")[0]):
        np.testing.assert_allclose(play(each, np.roll(INPUTS, 3, axis=1)), predicted(model), atol=1e-5, rtol=0)


def test_the_order_of_keys_with_other_names_is_never_guessed(tmp_path, run_import, play):
    model = SAC("MultiInputPolicy", Reach(Dict({"hand": HALF, "block": HALF}), UNIT), buffer_size=1)
    path, out = saved(model, tmp_path), tmp_path / "saved.safetensors"
    np.savez(tmp_path / "stats.npz", mean=MEAN, std=SPREAD)
    for flags, cause in [
        ([], "it reads block 3, hand 3"),
        (["--input", "arm=cube_pos"], "unknown input 'arm'"),
        (["--input", "hand=cube_quat"], "among --features"),
        (["--input", "hand=cube_pos", "--input", "block=cube_pos"], "'cube_pos' is given twice"),
        (["--input", "hand=cube_pos,robot0_eef_pos"], "--input NAME=FEATURE for all but one"),
        (["--input", "block=cube_pos", "--normalise", tmp_path / "stats.npz"], "list --features in that order"),
    ]:
        assert cause in run_import(path, *flags, refused=True)
    with pytest.raises(ValueError, match="'block', 'hand'"):
        save_ecm(model, out, "pick", FEATURES)

    save_ecm(model, out, "pick", FEATURES, inputs={"hand": "robot0_eef_pos", "block": ["cube_pos"]})
    expected, _ = model.predict({"hand": INPUTS[:, :3], "block": INPUTS[:, 3:]}, deterministic=True)
    for ecm in (load_ecm(out), run_import(path, "--input", "hand=robot0_eef_pos", "--input", "block=cube_pos")[0]):
        assert ecm.contract.features == tuple(FEATURES[::-1])
        np.testing.assert_allclose(play(ecm, np.roll(INPUTS, 3, axis=1)), expected, atol=1e-5, rtol=0)


def test_a_key_that_is_no_box_is_refused(tmp_path, run_import):
    model = SAC("MultiInputPolicy", Reach(Dict({"cube_pos": HALF, "stage": Discrete(3)}), UNIT), buffer_size=1)
    assert "'stage': Discrete(3)" in run_import(saved(model, tmp_path), refused=True)


def test_tqc_is_read_as_the_sac_actor_that_it_has(tmp_path, run_import, play):
    path = saved(model := train(SAC), tmp_path)
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    data["policy_class"]["__module__"], data["policy_kwargs"]["n_quantiles"] = "sb3_contrib.tqc.policies", 25
    ecm, _ = run_import(rewritten(path, data=json.dumps(data)))
    np.testing.assert_allclose(play(ecm, INPUTS), predicted(model), atol=1e-5, rtol=0)


def zoo_run(model, folder, **settings):
    """The files that rl-baselines3-zoo leaves. Gives the folder of the settings."""
    (folder / "Reach-v0").mkdir()
    for name in ("Reach-v0", "best_model"):
        model.save(folder / f"{name}.zip")
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(folder / "Reach-v0/vecnormalize.pkl")
    settings["policy_kwargs"] = {"activation_fn": torch.nn.ReLU, "net_arch": (16, 8)}
    (folder / "Reach-v0/config.yml").write_text(yaml.dump(OrderedDict(settings)))
    return folder / "Reach-v0"


@pytest.mark.parametrize("space", [FLAT, Dict(dict.fromkeys(FEATURES, HALF))])
def test_a_zoo_run_keeps_its_statistics_and_its_frame_stack(space, tmp_path, run_import, play):
    model = train(PPO, space, wrap=lambda env: VecFrameStack(VecNormalize(env, clip_obs=2.0, epsilon=1e-3), 3))
    settings = zoo_run(model, tmp_path, normalize="{'norm_reward': False}", frame_stack=3)
    stack, normaliser = StackedObservations(1, 3, space), model.get_vec_normalize_env()
    first, *later = (normaliser.normalize_obs(shaped(row[None], space)) for row in INPUTS[:9])
    expected = [model.predict(stack.reset(first), deterministic=True)[0][0]]
    expected += [model.predict(stack.update(row, [False], [{}])[0], deterministic=True)[0][0] for row in later]
    for path in (tmp_path, tmp_path / "best_model.zip"):
        ecm, _ = run_import(path)
        inputs = INPUTS[:9] if space is FLAT else np.roll(INPUTS[:9], 3, axis=1)
        np.testing.assert_allclose(play(ecm, inputs), expected, atol=1e-5, rtol=0)
    assert "frame_stack 3" in run_import(tmp_path, "--history-fill", "first", refused=True)
    (settings / "config.yml").rename(tmp_path / "moved")
    for path in (tmp_path, tmp_path / "best_model.zip"):
        assert "vecnormalize.pkl lies beside it" in run_import(
            path, "--history=3", "--history-fill=zeros", refused=True
        )
    (tmp_path / "moved").rename(settings / "config.yml")
    (settings / "vecnormalize.pkl").unlink()
    assert "vecnormalize.pkl is not there" in run_import(tmp_path, refused=True)


def test_a_zoo_runs_wrappers_are_refused_by_name_and_its_files_are_never_run(tmp_path, run_import, trap):
    assert "is no rl-baselines3-zoo run" in run_import(tmp_path, refused=True)
    wrappers = ["gymnasium.wrappers.TimeLimit", {"rl_zoo3.wrappers.ActionSmoothingWrapper": {"smoothing_coef": 0.5}}]
    settings = zoo_run(train(SAC), tmp_path, env_wrapper=wrappers, normalize=True, callback=trap)
    assert "the wrapper rl_zoo3.wrappers.ActionSmoothingWrapper" in run_import(tmp_path, refused=True)
    assert "unknown wrapper 'Smooth'" in run_import(tmp_path, "--ignore", "Smooth", refused=True)
    (settings / "vecnormalize.pkl").write_bytes(pickle.dumps(trap))
    assert "holds no plain VecNormalize" in run_import(tmp_path, "--ignore", "ActionSmoothingWrapper", refused=True)
    assert run_import(tmp_path, "--ignore", "ActionSmoothingWrapper", "--no-normalise")[0].contract.format == 1
    assert not trap.sprung


def test_normalisation_is_not_left_out_unseen(tmp_path, run_import, play):
    path = saved(train(PPO, wrap=VecNormalize), tmp_path)
    assert "trained under VecNormalize" in run_import(path, refused=True)
    assert run_import(path, "--no-normalise")[0].contract.format == 1
    with pytest.raises(ValueError, match="pass that as vec_normalize"):
        save_ecm(PPO.load(path), tmp_path / "saved.safetensors", "pick", FEATURES)

    model = train(SAC, wrap=VecNormalize)
    assert "does not say whether VecNormalize" in run_import(saved(model, tmp_path))[1]["notes"][0]
    model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    assert "vecnormalize.pkl lies beside it" in run_import(path, refused=True)
    ecm, _ = run_import(path, "--normalise", tmp_path / "vecnormalize.pkl")
    np.testing.assert_allclose(play(ecm, INPUTS), predicted(model), atol=1e-5, rtol=0)


def test_what_an_ecm_cannot_hold_is_refused_by_name(tmp_path, run_import):
    camera = PPO("MultiInputPolicy", Reach(Dict({"view": Box(0, 255, (3, 36, 36), np.uint8), "x": HALF}), UNIT))
    leaky = train(TD3, policy={"activation_fn": torch.nn.LeakyReLU})
    stacked = train(PPO, wrap=lambda env: VecFrameStack(env, 2))
    for model, in_zip, in_model in [
        (camera, "camera policies are not supported", "camera policies are not supported"),
        (leaky, "LeakyReLU", "leakyrelu"),
        (stacked, "takes 12 inputs, but the features give 6", "--history"),
    ]:
        assert in_zip in run_import(saved(model, tmp_path), refused=True)
        with pytest.raises(ValueError, match=in_model):
            save_ecm(model, tmp_path / "saved.safetensors", "pick", FEATURES)
    assert not (tmp_path / "saved.safetensors").exists()


def test_save_ecm_notices_a_model_that_does_more_than_its_layers_show(tmp_path):
    model = train(TD3)
    model.policy.actor.features_extractor.forward = lambda observations: 2 * observations
    with pytest.raises(ValueError, match="would differ from the model"):
        save_ecm(model, tmp_path / "saved.safetensors", "pick", FEATURES)


def test_a_pickle_in_a_zip_is_never_run(tmp_path, run_import, trap):
    path = saved(train(SAC), tmp_path)
    with zipfile.ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
    for entry in data.values():
        if isinstance(entry, dict) and ":serialized:" in entry:
            entry[":serialized:"] = base64.b64encode(pickle.dumps(trap)).decode()
    run_import(rewritten(path, data=json.dumps(data)))

    torch.save({"actor.mu.weight": trap}, weights := io.BytesIO())
    assert "could run code" in run_import(rewritten(path, **{"policy.pth": weights.getvalue()}), refused=True)
    assert "damaged" in run_import(rewritten(path, data="[]"), refused=True)
    assert not trap.sprung
    pickle.loads(pickle.dumps(trap))
    assert trap.sprung


def test_the_exporter_stands_alone(tmp_path):
    assert run("exporter", "-o", tmp_path / "save_ecm.py")[0] == 0
    code = "import save_ecm, sys; print([name for name in sys.modules if name.startswith(('skill', 'safet', 'torch'))])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[]\n"
