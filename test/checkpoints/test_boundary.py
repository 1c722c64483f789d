"""A checkpoint whose torch policy runs in another process: its actions, its faults and its way into a release."""

import os
import signal

import numpy as np
import pytest
import torch
import yaml

import small_lerobot
from camera_skills import WRIST, our_actions
from command_line import run
from skill_marshal_core.api.checking import check
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.errors import Code
from skill_marshal_core.policies.kinds import planner_for
from skill_marshal_core.policies.lerobot.planner import noise_seed
from skill_marshal_core.policies.server.pins import fixed_queries
from small_lerobot import IMAGE, STATE
from support import REACH, refusal

pytestmark = pytest.mark.usefixtures("runtime")
SEEDS, STEPS, SIZE = np.arange(6) + 2**40, 9, (8, 12)


def own_actions(folder, states, images, seed):
    """One episode's actions from the policy's own loop, in this process."""
    config = small_lerobot.PreTrainedConfig.from_pretrained(folder)
    policy = small_lerobot.Network.from_pretrained(folder, config, True)
    before, after = small_lerobot.make_pre_post_processors(config, folder)
    policy.reset()
    for step, (state, image) in enumerate(zip(torch.tensor(states), torch.tensor(images), strict=True)):
        torch.manual_seed(noise_seed(seed, step))
        yield after(policy.select_action(before({STATE: state[None], IMAGE: image.permute(2, 0, 1)[None] / 255})))[0]


@pytest.mark.parametrize("kind", ["act", "diffusion"])
def test_actions_are_the_policys_own_in_any_company_and_after_its_process_dies(kind, tmp_path):
    folder, skill, rng = (
        small_lerobot.save(tmp_path / "model", kind, image=SIZE),
        tmp_path / "skill",
        np.random.default_rng(0),
    )
    (task := tmp_path / "task.yaml").write_text(yaml.safe_dump({"base": "pick", "cameras": {WRIST: list(SIZE)}}))
    wiring = [f"--input={STATE}=robot0_gripper_qpos,robot0_eef_pos", f"--input={IMAGE}={WRIST}_image"]
    assert run("import", folder, "--task", task, *wiring, "-o", skill)[0] == 0
    ecm = load_ecm(skill)
    assert len(ecm.contract.files) == 6 and "train_config.json" not in ecm.contract.files

    states = rng.normal(size=(len(SEEDS), STEPS, 5)).astype(np.float32)
    images = rng.integers(0, 256, (len(SEEDS), STEPS, *SIZE, 3), np.uint8)
    ours = our_actions(ecm, SEEDS, states, images)
    with torch.no_grad():
        theirs = [np.array(list(own_actions(folder, *each))) for each in zip(states, images, SEEDS, strict=True)]
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert ours.std(axis=0).min() > 1e-3
    for rows in ([3], [5, 0, 2]):
        assert our_actions(ecm, SEEDS[rows], states[rows], images[rows]).tobytes() == ours[rows].tobytes()
    assert (our_actions(ecm, SEEDS + 1, states, images) != ours).any() == (kind == "diffusion")

    planner = planner_for(ecm)
    model, queries = planner.model(), fixed_queries(ecm)
    before = [plan.actions for plan in planner.plan(queries)]
    crowd = planner.plan([query for query in queries for _ in range(11)])  # It keeps every lane busy at once.
    np.testing.assert_array_equal([plan.actions for plan in crowd], np.repeat(before, 11, axis=0))
    os.kill(model.process.pid, signal.SIGKILL)
    assert "signal 9" in refusal(Code.PROBE_FAILED, model.plan, [planner.row(queries[0])])
    np.testing.assert_array_equal([plan.actions for plan in planner.plan(queries)], before)


def test_a_checkpoint_is_judged_with_its_runtimes_versions_and_kept_whole(tmp_path, monkeypatch):
    folder, skill = small_lerobot.save(tmp_path / "model", state=3, actions=12), tmp_path / "skill"
    assert run("import", folder, "--task", "peg_in_hole", "--features", "hole_pos", "-o", skill)[0] == 0
    assert run("adopt", "--shipped")[0] == 0
    (folder / "model.safetensors").unlink()
    terms = {"workers": 1, "selector": "full_reval", "episodes": 4, "engine": "native"}

    checked = check(skill, REACH, **terms)
    assert checked.verdict == "reject"
    assert {"lerobot": "0.7.1", "lerobot torch": torch.__version__.partition("+")[0]}.items() <= {
        name: version.partition("+")[0] for name, version in checked.evidence["software"].items()
    }.items()

    monkeypatch.delenv("SKILL_MARSHAL_RUNTIMES")
    code, said = run("check", skill, "--skill", REACH)
    assert code not in (0, 1) and "SKILL_MARSHAL_RUNTIMES=lerobot=" in str(said)
