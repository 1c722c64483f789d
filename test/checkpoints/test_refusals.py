"""Checkpoints that name code or files outside themselves, or do not fit. None gets as far as a runtime."""

import json

import pytest

import small_lerobot
from command_line import run
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.errors import Code
from skill_marshal_core.policies.kinds import planner_for
from skill_marshal_core.schema import digest
from support import refusal

CONFIG, BEFORE = "config.json", "policy_preprocessor.json"


def imported(folder, *flags, features="robot0_eef_pos,robot0_gripper_qpos"):
    return run("import", folder, "--task", "pick", "--features", features, "-o", folder.with_name("skill"), *flags)


def step(**keys):
    return {"steps": [{"registry_name": "device_processor", **keys}]}


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (CONFIG, {"type": "my_plugin"}, "unknown policy type"),
        (CONFIG, {"use_peft": True}, "adapter"),
        (CONFIG, {"vision_backbone": "detection.fasterrcnn"}, "vision_backbone"),
        (CONFIG, {"extra": {"auto_map": {"Model": "mine.Model"}}}, "'auto_map' in config.json names code"),
        (CONFIG, {"trust_remote_code": True}, "'trust_remote_code'"),
        (CONFIG, {"output_features": {"action": {"type": "ACTION", "shape": [6]}}}, "gives 6 actions"),
        (CONFIG, {"input_features": {"observation.state": {"type": "STATE", "shape": [4]}}}, "takes 4 values"),
        (CONFIG, {"n_action_steps": 7}, "too few for a chunk of 7"),
        (BEFORE, step(**{"class": "mine.Step"}), "names the code 'mine.Step'"),
        (BEFORE, step(registry_name="mine"), "unknown processor step"),
        (BEFORE, step(state_file="../other.safetensors"), "a file outside it"),
        (BEFORE, step(state_file="state.pkl"), "no safetensors file of its own"),
        (BEFORE, step(artifacts={"code": "mine"}), "which are not read"),
        (BEFORE, None, "migrate_policy_normalization"),
        ("model.safetensors", None, "weights in a pickle"),
        (CONFIG, {}, "no runtime 'lerobot'"),
    ],
)
def test_an_import_that_cannot_work_names_the_cause(tmp_path, monkeypatch, name, change, cause):
    monkeypatch.delenv("SKILL_MARSHAL_RUNTIMES", raising=False)
    path = small_lerobot.save(tmp_path / "model") / name
    path.unlink() if change is None else path.write_text(json.dumps(json.loads(path.read_text()) | change))
    code, said = imported(path.parent)
    assert (code, (tmp_path / "skill").exists()) == (2, False) and cause in said["message"]


def test_a_skill_that_was_changed_after_its_import_is_refused_at_its_load(runtime, tmp_path):
    assert imported(small_lerobot.save(tmp_path / "model"))[0] == 0
    ecm, content = load_ecm(tmp_path / "skill"), json.dumps(step(**{"class": "mine.Step"})).encode()
    header = ecm.contract.model_dump(mode="json", exclude_none=True)
    header["files"][BEFORE] = {"sha256": digest(content), "size": len(content)}
    (tmp_path / "skill.files" / digest(content)).write_bytes(content)
    (tmp_path / "skill").write_bytes(encode(header, {}))
    assert "names the code" in refusal(Code.BAD_FILE, planner_for(load_ecm(tmp_path / "skill")).verify)

    weights = ecm.file("model.safetensors")
    weights.chmod(0o600)
    weights.write_bytes(weights.read_bytes()[::-1])
    assert "'model.safetensors'" in refusal(Code.BAD_FILE, planner_for(load_ecm(tmp_path / "skill")).verify)
