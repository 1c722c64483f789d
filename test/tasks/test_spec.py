import pytest

from skill_marshal_core.errors import Code
from skill_marshal_core.tasks.spec import Task, load_task
from support import refusal

LIFT = {"name": "pick", "environment": "Lift", "robots": ["Panda"], "horizon": 60, "success": "any"}


def test_optional_keys_are_stored_only_when_used():
    plain = load_task("pick")
    assert plain.id.startswith("02034143"), "libraries hold the task under this id"
    extended = plain.changed(action_delay=2, modules=["mine"], controller={"composite": "MINE", "options": {"kd": 1}})
    assert Task.model_validate_json(extended.to_bytes()) == extended != plain


def test_sizes_that_are_left_out_are_found():
    assert load_task(LIFT).id == load_task("pick").id
    other = load_task({"base": "pick", "robots": ["UR5e"], "features": ["cube_pos", "robot0_joint_pos"]})
    assert list(other.features.items()) == [("cube_pos", 3), ("robot0_joint_pos", 6)]


def test_features_that_only_some_episodes_have_are_left_out():
    features = load_task({**LIFT, "environment": "NutAssemblySingle"}).features
    assert "object-state" in features
    assert not [name for name in features if "Nut" in name]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"environment": "Dor"}, "did you mean 'Door'?); valid choices: Lift, Stack"),
        ({"robots": ["UR5"]}, "did you mean 'UR5e'?); valid choices: Baxter"),
        ({"controller": {"type": "OSC_POS"}}, "did you mean 'OSC_POSE'?); valid choices: JOINT_VELOCITY"),
        ({"controller": {"composite": "BASICS"}}, "did you mean 'BASIC'?"),
        ({"controller": {"options": {"output_max": 1}}}, "give 'action_scale' in place of"),
        ({"features": ["cube_poss"]}, "did you mean 'cube_pos'?"),
        ({"features": "cube_pos"}, "features: input should be a valid dictionary"),
        ({"features": {"cube_pos": True}}, "features.cube_pos: must be a number, not True"),
        ({"controller": {"action_scale": [True, 0.5]}}, "action_scale.0: must be a number, not True"),
        ({"modules": ["mine.py"]}, "'mine.py' is no module's name"),
        ({"action_delay": -1}, "action_delay: input should be greater than or equal to 0"),
    ],
)
def test_a_mistake_is_named_with_the_valid_choices(changes, cause):
    assert cause in refusal(Code.BAD_CONFIG, load_task, {**LIFT, **changes})
