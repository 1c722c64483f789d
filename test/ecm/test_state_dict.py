import pickle
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from skill_marshal_core.policies.importers import convert
from skill_marshal_core.tasks.spec import load_task
from support import BETTER

INPUTS = np.random.default_rng(0).normal(size=(50, 6))


def saved(content, folder, **options):
    torch.save(content, folder / "policy.pt", **options)
    return folder / "policy.pt"


def actions(network, inputs=INPUTS):
    return network(torch.tensor(inputs).float()).detach().clip(-1, 1)


def test_the_authors_checkpoint_gives_each_skill_on_every_feature_in_sorted_order(tmp_path, run_import, play):
    task, checkpoint, networks = load_task("pick"), {}, {}
    for phase in ("reach", "grasp"):
        layers = nn.Linear(task.layout.width, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 7), nn.Tanh()
        networks[phase] = nn.Sequential(*layers)
        state = {"log_std": torch.zeros(7), **networks[phase].state_dict(prefix="net.")}
        checkpoint[f"ecm_{phase}"] = {"state_dict": state, "version": 3}
    path, inputs = saved(checkpoint, tmp_path), np.random.default_rng(0).normal(size=(50, task.layout.width))
    assert "with --key, from ecm_reach, ecm_grasp" in run_import(path, features="all", refused=True)
    assert "unknown key 'lift'" in run_import(path, "--key", "lift", features="all", refused=True)
    for phase, network in networks.items():
        ecm, _ = run_import(path, "--key", phase, features="all")
        assert (ecm.contract.format, list(ecm.contract.features)) == (1, sorted(task.features))
        np.testing.assert_allclose(play(ecm, inputs), actions(network, inputs), atol=1e-5, rtol=0)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_with_an_optimiser_and_statistics(zipped, tmp_path, run_import, play):
    network = nn.Sequential(nn.Linear(6, 9), nn.ELU(), nn.Linear(9, 7, bias=False))
    optimiser = torch.optim.SGD(network.parameters(), momentum=0.9)
    network(torch.ones(6)).sum().backward()
    optimiser.step()
    checkpoint = {"model": network.state_dict(), "optimiser": optimiser.state_dict(), "step": 1}
    path = saved(checkpoint, tmp_path, _use_new_zipfile_serialization=zipped)
    assert "does not name its activations" in run_import(path)[1]["notes"][-1]
    np.savez(tmp_path / "stats.npz", mean=np.arange(6) / 7, std=np.full(6, 2))
    flags = "--activation", "elu", "--output-activation", "linear", "--normalise", tmp_path / "stats.npz"
    ecm, _ = run_import(path, *flags)
    assert ecm.contract.format == 1
    np.testing.assert_allclose(play(ecm, INPUTS), actions(network, (INPUTS - np.arange(6) / 7) / 2), atol=1e-5, rtol=0)


def test_a_trunk_and_one_of_its_heads_can_be_picked(tmp_path, run_import, play):
    parts = nn.ModuleDict({"value": nn.Linear(8, 1), "mean": nn.Linear(8, 7), "trunk": nn.Linear(6, 8)})
    path = saved(parts.state_dict(), tmp_path)
    assert "with --key, from value, mean, trunk" in run_import(path, refused=True)
    network = nn.Sequential(parts["trunk"], nn.ReLU(), parts["mean"], nn.Tanh())
    np.testing.assert_allclose(play(run_import(path, "--key", "trunk,mean")[0], INPUTS), actions(network), atol=1e-5)


BAD_CHECKPOINTS = {
    "camera policies are not supported": nn.Sequential(nn.Conv2d(3, 2, 3), nn.Linear(6, 7)).state_dict(),
    "1.weight is no part of a linear layer": nn.Sequential(nn.Linear(6, 7), nn.LayerNorm(7)).state_dict(),
    "weight_ih_l0 is no part of a linear layer; export the policy to ONNX": nn.GRU(6, 7).state_dict(),
    "takes 5 inputs, but the features give 6 (robot0_eef_pos 3, cube_pos 3)": nn.Linear(5, 7).state_dict(),
    "gives 4 actions, but the task takes 7": nn.Linear(6, 4).state_dict(),
    "holds NaN": {"weight": torch.full((7, 6), torch.nan)},
    "holds no tensors": {"step": 1},
    "pickle of torch.nn.modules.linear.Linear": nn.Linear(6, 7),
    "more than the limit of": {"weight": torch.zeros(1).expand(10**6, 10**6)},
}


@pytest.mark.parametrize("cause", BAD_CHECKPOINTS)
def test_a_checkpoint_that_is_no_such_network_is_refused(cause, tmp_path, run_import):
    assert cause in run_import(saved(BAD_CHECKPOINTS[cause], tmp_path), refused=True)


def test_a_booby_trapped_file_is_refused_and_not_run(tmp_path, run_import, trap):
    state = nn.Linear(6, 7).state_dict()
    for zipped in (True, False):
        path = saved({**state, "extra": trap}, tmp_path, _use_new_zipfile_serialization=zipped)
        assert "mkdir, which could run code and is never loaded" in run_import(path, refused=True)
    path.write_bytes(pickle.dumps(trap))
    assert "could run code" in run_import(path, refused=True)
    np.savez(tmp_path / "stats.npz", mean=np.array([trap] * 6), std=np.ones(6))
    assert "no .npz file" in run_import(saved(state, tmp_path), "--normalise", tmp_path / "stats.npz", refused=True)
    assert not trap.sprung


def test_other_files_and_bad_flags_are_refused(tmp_path, run_import):
    path = saved(nn.Linear(6, 7).state_dict(), tmp_path)
    assert "cameras: {agentview: [HEIGHT" in run_import(path, features="agentview_image,cube_pos", refused=True)
    assert "did you mean 'cube_pos'" in run_import(path, features="robot0_eef_pos,cube_pose", refused=True)
    assert "--chunk does not apply to a PyTorch state dict" in run_import(path, "--chunk", 2, refused=True)
    assert "would overwrite the policy" in run_import(path, "-o", path, refused=True)
    assert "needs no import" in run_import(BETTER, refused=True)
    for content, cause in [(path.read_bytes()[:-40], "truncated"), (b"", "is empty"), (b"text", "no known kind")]:
        path.write_bytes(content)
        assert cause in run_import(path, refused=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("run/model.zip", "")
    assert "a zip of run/model.zip" in run_import(path, refused=True)


def test_a_conversion_that_changes_the_actions_is_not_written(tmp_path, run_import, monkeypatch):
    encode = convert.encode
    monkeypatch.setattr(convert, "encode", lambda header, tensors: encode({**header, "output": "linear"}, tensors))
    assert "differ from its own" in run_import(saved(nn.Linear(6, 7).state_dict(), tmp_path), refused=True)
