import pytest

from skill_marshal_core.composition.spec import Composition, build_composition, load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.files import shipped
from support import refusal

TEXT = shipped("config", "compositions", "peg_in_hole.yaml").read_text()


def load(tmp_path, content):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_composition(str(path))


@pytest.mark.parametrize(
    "content",
    [TEXT.replace("\n", "\r\n"), TEXT.encode("utf-8-sig"), TEXT.encode("utf-16"), "---\n" + TEXT + "\n\n"],
    ids=["crlf", "bom", "utf-16", "marker"],
)
def test_a_file_as_editors_save_it_is_the_same_composition(tmp_path, content):
    assert load(tmp_path, content).id == load_composition("peg_in_hole").id


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            "max_steps: 50",
            "max_step: 50",
            "phases.0: unknown key 'max_step' (did you mean 'max_steps'?); valid choices",
        ),
        ("max_steps: 50", "max_steps: 0", "phases.0.max_steps: input should be greater than or equal to 1"),
        ("max_steps: 50", "max_steps: yes", "must be a number"),
        ("max_steps: 50", "max_steps: 50\n    max_steps: 5", "'max_steps' is given twice"),
        ("on_timeout: fail", "on_timeout: stop", "'next' or 'fail'"),
        ("task: peg_in_hole", "task: peg", "unknown task 'peg'; valid choices: nut_assembly, peg_in_hole"),
        ("task: peg_in_hole", "task: {base: peg_in_hole, horizn: 5}", "did you mean 'horizon'"),
        ("task: peg_in_hole", "", "'task' is missing"),
        ("angle > 0.95", "angel > 0.95", "phase 'reach': unknown feature 'angel'"),
        ("name: grasp", "name: reach", "two phases are named 'reach'"),
        ("    until: d < 0.04 and angle > 0.95\n", "", "would always fail"),
        ("  - name: reach", "\t- name: reach", "line 8: not valid YAML"),
        ("max_steps: 50", "invariants: [d < 1, angel > 0]", "phase 'reach': unknown feature 'angel'"),
        ("max_steps: 50", "precondition: d < 1", "did you mean 'preconditions'"),
        ("max_steps: 50", f"invariants: {['d < 1'] * 65}", "at most 64 items"),
        (TEXT, "", "key: value"),
    ],
    ids=range(16),
)
def test_a_typo_is_named(tmp_path, old, new, cause):
    message = refusal(Code.BAD_CONFIG, load, tmp_path, TEXT.replace(old, new))
    assert cause in message and "mine.yaml" in message


def test_a_task_file_is_found_beside_its_composition(tmp_path):
    (tmp_path / "short.yaml").write_text("base: peg_in_hole\nhorizon: 9\nnoise: {observation_sigma: 1e-3}")
    task = load(tmp_path, TEXT.replace("task: peg_in_hole", "task: short.yaml")).task
    assert (task.horizon, task.noise.observation_sigma, task.action_size) == (9, 0.001, 12)


def test_the_stored_form_reads_back_whole():
    composition = load_composition("peg_in_hole_paper")
    assert Composition.model_validate_json(composition.to_bytes()) == composition


def test_conditions_are_stored_only_where_they_are_used(tmp_path):
    assert load_composition("peg_in_hole").phases[0].to_bytes().endswith(b'"max_steps":50,"on_timeout":"fail"}')
    guarded = load(tmp_path, TEXT.replace("max_steps: 50", "max_steps: 50\n    invariants: d < 1"))
    assert Composition.model_validate_json(guarded.to_bytes()).phases[0].invariants == ("d < 1",)


def test_a_fault_in_the_only_phase_is_the_only_complaint():
    data = {"name": "c", "task": "peg_in_hole", "phases": [{"name": "a", "skill": "s", "untill": "d < 1"}]}
    message = refusal(Code.BAD_CONFIG, build_composition, data, "c.yaml")
    assert "did you mean 'until'" in message and "at least 1" not in message
    assert "at least 1" in refusal(Code.BAD_CONFIG, build_composition, {**data, "phases": []}, "c.yaml")
