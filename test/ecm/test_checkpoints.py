"""Checkpoints as training libraries lay them out: each is read with all that acts on it, or refused with the cause."""

import numpy as np
import pytest
import torch
from torch import nn

torch.manual_seed(0)
MEAN, STD = torch.linspace(-0.4, 1, 6), torch.linspace(0.004, 0.4, 6)
INPUTS = MEAN + 4 * STD * torch.randn(40, 6)
COUNT, ELU = torch.tensor(9), ("--activation", "elu")


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.ELU(), nn.Linear(8, outputs))


def flat(**parts):
    """A state dict of networks, state dicts and tensors."""
    state = {}
    for name, part in parts.items():
        part = part.state_dict() if isinstance(part, nn.Module) else part
        state |= {f"{name}.{key}": value for key, value in part.items()} if isinstance(part, dict) else {name: part}
    return state


def empirical(mean=MEAN, std=STD):
    return {"_mean": mean[None], "_var": std[None] ** 2, "_std": std[None], "count": COUNT}


ACTOR, PAIRED, CRITIC, NOISE = mlp(6, 7), mlp(6, 14), mlp(6, 1), torch.ones(7)
OTHER = empirical(-MEAN, 2 * STD)
RUNNING = {"running_mean": MEAN.double(), "running_var": STD.double() ** 2, "count": COUNT}
SCALER = {"running_mean": MEAN, "running_variance": STD**2, "current_count": COUNT}
A2C = flat(a2c_network=flat(sigma=NOISE, actor_mlp=ACTOR[:2], value=CRITIC[2], mu=ACTOR[2]))
RSL_RL_INPUTS = (INPUTS - MEAN) / (STD + 0.01)
RL_GAMES_INPUTS = ((INPUTS - MEAN) / (STD**2 + 1e-5).sqrt()).clip(-5, 5)
HALF, TENTH = torch.full((7,), 0.5), torch.tensor(0.1)

LIBRARIES = {
    "rsl_rl 2": (
        {
            "model_state_dict": flat(std=NOISE, actor=ACTOR, critic=CRITIC),
            "obs_norm_state_dict": empirical(),
            "privileged_obs_norm_state_dict": OTHER,
        },
        "model_state_dict.actor",
        ACTOR(RSL_RL_INPUTS),
    ),
    "rsl_rl 3, with only the statistics that it uses": (
        {"model_state_dict": flat(actor=ACTOR, critic=CRITIC, actor_obs_normalizer={"_mean": MEAN, "_std": STD})},
        "model_state_dict.actor",
        ACTOR(RSL_RL_INPUTS),
    ),
    "rsl_rl 3, distilled": (
        {
            "model_state_dict": flat(
                student=ACTOR, student_obs_normalizer=empirical(), teacher=mlp(6, 7), teacher_obs_normalizer=OTHER
            )
        },
        "model_state_dict.student",
        ACTOR(RSL_RL_INPUTS),
    ),
    "rsl_rl 3, with a spread for each state": (
        {"model_state_dict": flat(actor=PAIRED, critic=CRITIC), "infos": None},
        "model_state_dict",
        PAIRED(INPUTS)[:, :7],
    ),
    "rsl_rl 5": (
        {
            "actor_state_dict": flat(obs_normalizer=empirical(), distribution={"std_param": NOISE}, mlp=ACTOR),
            "critic_state_dict": flat(obs_normalizer=OTHER, mlp=CRITIC),
        },
        "actor_state_dict.mlp",
        ACTOR(RSL_RL_INPUTS),
    ),
    "rsl_rl 6, squashed": (
        {"actor_state_dict": flat(distribution={"range_scale": HALF, "range_offset": TENTH}, mlp=PAIRED)},
        "actor_state_dict",
        0.1 + 0.5 * PAIRED(INPUTS)[:, :7].tanh(),
    ),
    "rl_games, compiled": (
        {"model": flat(_orig_mod=flat(value_mean_std=RUNNING, running_mean_std=RUNNING) | A2C)},
        "model._orig_mod.a2c_network",
        ACTOR(RL_GAMES_INPUTS),
    ),
    "rl_games 1.1": (
        {"running_mean_std": RUNNING, "model": A2C, "last_mean_rewards": np.float32(3)},
        "model.a2c_network.actor_mlp,model.a2c_network.mu",
        ACTOR(RL_GAMES_INPUTS),
    ),
    "rl_games' SAC": (
        {"actor": flat(trunk=PAIRED), "critic": flat(Q1=mlp(13, 1)), "running_mean_std": RUNNING},
        "actor",
        PAIRED(RL_GAMES_INPUTS)[:, :7].tanh(),
    ),
    "skrl": (
        {"policy": flat(log_std_parameter=NOISE, net=ACTOR), "value": flat(net=CRITIC), "state_preprocessor": SCALER},
        "policy",
        ACTOR(((INPUTS - MEAN) / (STD + 1e-8)).clip(-5, 5)),
    ),
    "CleanRL's PPO": (flat(actor_logstd=NOISE, critic=CRITIC, actor_mean=ACTOR), "actor_mean", ACTOR(INPUTS)),
    "CleanRL's SAC": (
        flat(action_scale=HALF, action_bias=TENTH, fc1=ACTOR[0], fc_mean=ACTOR[2], fc_logstd=nn.Linear(8, 7)),
        "fc1,fc_mean",
        0.1 + 0.5 * ACTOR(INPUTS).tanh(),
    ),
}


@pytest.fixture
def load(tmp_path, run_import):
    def run(checkpoint, *flags, **options):
        torch.save(checkpoint, tmp_path / "policy.pt")
        return run_import(tmp_path / "policy.pt", *flags, **options)

    return run


@pytest.fixture
def check(load, play):
    def run(checkpoint, expected, *flags):
        actions = play(load(checkpoint, *ELU, *flags)[0], INPUTS)
        np.testing.assert_allclose(actions, expected.detach().clip(-1, 1), atol=2e-5, rtol=0)

    return run


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_librarys_checkpoint_gives_its_actions_whole_and_with_a_key(library, check):
    checkpoint, key, expected = LIBRARIES[library]
    flags = ("--output-activation", "linear") if library == "skrl" else ()
    check(checkpoint, expected, *flags)
    check(checkpoint, expected, *flags, "--key", key)


def test_a_librarys_normaliser_gives_way_only_to_the_users_word(check, load, tmp_path):
    checkpoint = LIBRARIES["rsl_rl 2"][0]
    assert "pass --activation" in load(checkpoint, refused=True)
    check(checkpoint, ACTOR(INPUTS), "--no-normalise")
    np.savez(tmp_path / "stats.npz", mean=np.ones(6), std=np.full(6, 2))
    check(checkpoint, ACTOR((INPUTS - 1) / 2), "--normalise", tmp_path / "stats.npz")
    teacher = "--key", "model_state_dict.teacher"
    assert "teacher_obs_normalizer._mean" in load(LIBRARIES["rsl_rl 3, distilled"][0], *teacher, refused=True)


def test_a_history_by_terms_is_normalised_as_a_whole(check):
    actor, mean, std = mlp(12, 7), torch.linspace(-1, 1, 12), torch.linspace(0.2, 1, 12)
    before = torch.cat([INPUTS[:1], INPUTS[:-1]])
    seen = torch.cat([before[:, :3], INPUTS[:, :3], before[:, 3:], INPUTS[:, 3:]], 1)
    checkpoint = {"model_state_dict": flat(actor=actor, actor_obs_normalizer=empirical(mean, std))}
    check(checkpoint, actor((seen - mean) / (std + 0.01)), "--history", 2, "--history-order", "term")


STRAYS = {
    "obs_mean": {"obs_mean": MEAN},
    "shift": {"shift": MEAN.numpy()},
    "obs_normalization_stats": {"obs_normalization_stats": {"cube_pos": {"mean": [[0.1, 0.2, 0.3]]}}},
    "obs_scale": {"obs_scale": np.float32(2)},
    "obs_rms": {"obs_rms": {"mean": 0.5}},
    "input_scale": {"input_scale": 0.1},
    "cube_pos_centre": {"cube_pos_centre": np.ones(3)},
    "env_state": {"env_state": {"obs_rms": {"mean": MEAN.numpy()}}},
    "replay_buffer": {"replay_buffer": {"obs": INPUTS, "obs_mean": MEAN}},
    "action_scale": {"action_scale": HALF},
    "columns": {"columns": torch.arange(6).flip(0)},
    "encoder": flat(encoder=mlp(6, 6)),
    "norm": flat(norm=nn.LayerNorm(6)),
    "bn": flat(bn=nn.BatchNorm1d(6, affine=False)),
    "memory_a": flat(memory_a=nn.GRU(6, 6)),
    "running_mean_std": {"running_mean_std": RUNNING},
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_key_leaves_out_nothing_that_may_change_an_action(name, load, check):
    checkpoint, flags = flat(net=ACTOR) | STRAYS[name], ("--key", "net", "--output-activation", "linear")
    assert f"--ignore {name}" in load(checkpoint, *flags, refused=True)
    check(checkpoint, ACTOR(INPUTS), *flags, "--ignore", name)
    if name.startswith(("obs", "input", "shift", "running", "env", "replay")):
        check(checkpoint, ACTOR(INPUTS), *flags, "--no-normalise")
    else:
        assert name in load(checkpoint, *flags, "--no-normalise", refused=True)


def test_numpy_values_and_records_of_training_are_passed_over(check, load, trap):
    records = {"best": np.float32(2), "losses": [np.float64(1)] * 9, "rng": np.random.get_state(), "none": np.zeros(0)}
    records |= {"eval_means": [1.0, 2.0], "accuracy": TENTH, "log_std_bounds": [-5, 2], "replay": {"obs": INPUTS}}
    checkpoint = {"model": flat(module=ACTOR), "step": COUNT, "name": np.str_("run"), "sizes": [8, 8], **records}
    check(checkpoint, ACTOR(INPUTS).tanh())
    assert "could run code" in load({**checkpoint, "more": np.array([trap])}, refused=True)
    assert "not made of plain numbers" in load({**checkpoint, "more": np.array([{"mean": MEAN}])}, refused=True)
    assert not trap.sprung


def test_each_hint_about_a_key_goes_deeper(load, check):
    checkpoint = {"agent": {"nets": flat(std=NOISE, pi=ACTOR, baseline=CRITIC), "old": flat(pi=ACTOR)}}
    assert "--key, from agent.nets, agent.old," in load(checkpoint, refused=True)
    assert "--key, from agent.nets.pi, agent.nets.baseline," in load(checkpoint, "--key", "agent.nets", refused=True)
    assert "agent.nets.pi" in load(checkpoint, "--key", "pi", refused=True)
    check(checkpoint, ACTOR(INPUTS).tanh(), "--key", "agent.nets.pi")


def test_what_a_checkpoint_leaves_open_is_refused(load, tmp_path):
    assert "Beta" in load({"actor_state_dict": flat(mlp=PAIRED), "infos": None}, *ELU, refused=True)
    keyed = {"model": ACTOR.state_dict(), "shape_metadata": {"all_shapes": {"object": [3], "robot": [3]}}}
    assert "it reads object 3, robot 3" in load(keyed, refused=True)
    assert "has 0 values" in load({**keyed, "shape_metadata": {"all_shapes": {"object": [np.nan]}}}, refused=True)
    torch.save(SCALER, tmp_path / "best_state_preprocessor.pt")
    assert "best_state_preprocessor.pt lies beside it" in load(ACTOR.state_dict(), refused=True)
