"""Our actions against real LeRobot's, and a checkpoint's way to the robot. `make lerobot` runs it; CI does not."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from camera_skills import WRIST, our_actions
from command_line import run
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.policies.lerobot.planner import noise_seed
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.runtimes.process import RuntimeProcess
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.worlds import open_world
from skill_marshal_ros.local_system import LocalSystem
from support import BETTER, REACH, shipped_program

STATE, IMAGE = "observation.state", "observation.images.wrist"
FEATURES, SEEDS, STEPS = ("robot0_gripper_qpos", "robot0_eef_pos"), np.arange(6) + 2**40, 9
ACT = {"dim_model": 64, "n_heads": 4, "dim_feedforward": 128, "n_encoder_layers": 1, "n_vae_encoder_layers": 1}
OFFLINE = {"pretrained_backbone_weights": None}
DIFFUSION = {"down_dims": [32, 64], "horizon": 8, "n_action_steps": 4, "num_inference_steps": 5, **OFFLINE}
SMOLVLA = {"vlm_model_name": "tiny/vlm", "load_vlm_weights": True, "resize_imgs_with_padding": [64, 64], "num_steps": 3}
CASES = {
    "act": ("act", {**ACT, **OFFLINE, "chunk_size": 10, "n_action_steps": 4}, 1e-5),
    "ensemble": ("act", {**ACT, **OFFLINE, "chunk_size": 5, "n_action_steps": 1, "temporal_ensemble_coeff": 0.3}, 1e-5),
    "diffusion": ("diffusion", {**DIFFUSION, "crop_shape": [76, 76]}, 1e-4),
    "smolvla": ("smolvla", {**SMOLVLA, "chunk_size": 6, "n_action_steps": 4, "num_vlm_layers": 2}, 2e-2),
}


@pytest.fixture(scope="module")
def lerobot(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
        process = RuntimeProcess("lerobot", Path(__file__).with_name("lerobot_side.py"), {"HF_HUB_OFFLINE": "1"})
        yield lambda function, **arguments: process.call(function, 900, **arguments)
        process.close()


@pytest.mark.parametrize("case", CASES)
def test_our_actions_are_those_of_select_action(case, lerobot, tmp_path, monkeypatch):
    (kind, settings, tolerance), rng = CASES[case], np.random.default_rng(0)
    states = rng.normal(3, 0.2, (len(SEEDS), STEPS, 5)).astype(np.float32)
    images = rng.integers(0, 256, (len(SEEDS), STEPS, 84, 84, 3), np.uint8)
    folder, skill, prompt = tmp_path / "pretrained_model", tmp_path / "skill", "lift the cube" * (kind == "smolvla")
    data = {STATE: states[0], IMAGE: images[0], "action": rng.uniform(-0.1, 0.4, (50, 7))}
    if prompt:
        lerobot("cache_language_model", name=settings["vlm_model_name"])
    lerobot("save", folder=str(folder), kind=kind, settings=settings, data=data)
    lerobot("load", folder=str(folder))
    # As a GPU's training leaves it: loading it as it stands would ask for that device, and for a download.
    for name in ("config.json", "policy_preprocessor.json"):
        stated = json.loads((folder / name).read_text().replace('"cpu"', '"cuda"'))
        stated |= {key: "ResNet18_Weights.IMAGENET1K_V1" for key in OFFLINE if key in stated}
        (folder / name).write_text(json.dumps(stated))
    (tmp_path / "task.yaml").write_text(yaml.safe_dump({"base": "pick", "cameras": {WRIST: [84, 84]}}))
    wiring = ["--input", f"{STATE}={','.join(FEATURES)}", "--input", f"{IMAGE}={WRIST}_image"]

    code, said = run(
        "import", folder, "--task", tmp_path / "task.yaml", *wiring, "-o", skill, *["--prompt", prompt] * bool(prompt)
    )

    assert code == 0, said
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    ecm = load_ecm(skill)
    ours = our_actions(ecm, SEEDS, states, images)
    theirs = [
        lerobot(
            "select_actions",
            observations={STATE: states[row], IMAGE: images[row]},
            seeds=[noise_seed(seed, step) for step in range(STEPS)],
            prompt=prompt,
        )
        for row, seed in enumerate(SEEDS)
    ]
    print(f"\n{case}: within {abs(ours - theirs).max():.1e}; {Policy(ecm, np.arange(5)).planner.software()}")
    assert ours.std(axis=0).mean() > 10 * abs(ours - theirs).max() and abs(ours).max() < 1
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
    for rows in ([3], [5, 0, 2], [*range(len(SEEDS))] * 7):
        assert our_actions(ecm, SEEDS[rows], states[rows], images[rows]).tobytes() == ours[rows].tobytes()


def demonstrations(chunk):
    """The states of `better` in the first phase of `peg_in_hole`, each with its next actions."""
    program, moments = shipped_program(BETTER), []
    columns = program.task.layout.columns(load_ecm(BETTER).contract.features)

    def watch(moment):
        moments.append((moment.observed[:, columns], moment.turn.actions, moment.active & (moment.turn.phase == 0)))

    rollout(open_world(program.task.changed(horizon=50)), program, np.arange(192), watch=watch)
    states, actions, reaching = map(np.array, zip(*moments, strict=True))
    chunks = np.stack([actions[ahead : len(actions) - chunk + ahead] for ahead in range(chunk)], axis=2)
    return states[:-chunk][reaching[:-chunk]], chunks[reaching[:-chunk]]


def test_a_trained_act_is_accepted_and_swapped_into_the_running_robot(lerobot, tmp_path):
    (states, chunks), folder, skill = demonstrations(4), tmp_path / "pretrained_model", tmp_path / "skill"
    settings = {**ACT, "chunk_size": 4, "n_action_steps": 2, "use_vae": False, "dropout": 0.0, **OFFLINE}
    data = {STATE: states[:, :7], "observation.environment_state": states[:, 7:], "action": chunks}
    lerobot("save", folder=str(folder), kind="act", settings=settings, data=data, updates=1500)
    wiring = [f"{STATE}=hole_pos,hole_quat", "observation.environment_state=peg_to_hole,peg_quat,angle,t,d"]
    code, said = run("import", folder, "--task", "peg_in_hole", *(f"--input={each}" for each in wiring), "-o", skill)
    assert code == 0, said

    with LocalSystem(tmp_path) as system:
        for node in ("governor", "version_server", "scheduler"):
            system.start(node)
        system.start("sim_robot", loop="peg_in_hole", first_seed=0)
        client = system.client()

        def outcomes(generation):
            return [each.outcome for each in list(client.episodes.values()) if each.generation == generation]

        client.wait_for(lambda: outcomes(1), "an episode of the first release")
        decision = client.verdict(client.propose(REACH, skill, actor="proof"), timeout=900)
        assert decision.verdict == "accept", decision.reason
        client.wait_for(lambda: len(outcomes(2)) >= 10, "episodes of the new release")

        print(f"\n{decision.reason}\nthen on the robot: {outcomes(2)}")
        assert outcomes(2)[:10].count("success") >= 7 and "aborted" not in outcomes(1) + outcomes(2)
        assert '"lerobot torch"' in decision.details_json
