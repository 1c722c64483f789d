"""What gives an action its meaning, and the forms in which robosuite and robomimic write it."""

import inspect
import json
import re

import numpy as np
import pytest

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.contract import Contract
from skill_marshal_core.ecm.format import encode_ecm, parse_ecm
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.sim.action_range import action_range
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.stock.compat import load_robosuite
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.controller import OPTIONS, Controller
from skill_marshal_core.tasks.spec import Task, load_task

MOVE = [0.5, 0.0, 0.5, 0.0, 0.0, 0.3, -1.0]
FLAT = {
    "type": "OSC_POSE",
    "input_max": 1,
    "input_min": -1,
    "output_max": [0.03] * 3 + [0.3] * 3,
    "output_min": [-0.03] * 3 + [-0.3] * 3,
    "kp": 100,
    "damping": 1,
    "impedance_mode": "fixed",
    "kp_limits": [0, 300],
    "damping_limits": [0, 10],
    "position_limits": None,
    "orientation_limits": None,
    "uncouple_pos_ori": True,
    "control_delta": True,
    "interpolation": None,
    "ramp_ratio": 0.2,
}
COMPOSITE = {
    "type": "BASIC",
    "body_parts": {"right": {**FLAT, "input_ref_frame": "world", "gripper": {"type": "GRIP"}}},
}
SAME_AS_FLAT = {"action_scale": [0.03, 0.3], "kp": 100, "frame": "world"}
ENV_KWARGS = {
    "has_renderer": False,
    "has_offscreen_renderer": True,
    "ignore_done": True,
    "use_object_obs": True,
    "use_camera_obs": True,
    "control_freq": 10,
    "controller_configs": FLAT,
    "robots": ["Panda"],
    "camera_names": ["agentview"],
    "camera_depths": False,
    "camera_heights": 84,
    "render_gpu_device_id": 0,
    "reward_shaping": False,
}
ENV_ARGS = {"env_name": "Lift", "env_version": "1.4.1", "type": 1, "env_kwargs": ENV_KWARGS}


def pick(**keys):
    return load_task({"base": "pick", "horizon": 6, "action_size": 7, **keys})


def with_options(kind="OSC_POSE", action_size=7, **options):
    return pick(controller={"type": kind, "options": options}, action_size=action_size)


def constant(action, wide=False, **terms):
    contract = Contract(
        format=3 if wide else 1, task="pick", features=("cube_pos",), activation="relu", output="linear", **terms
    )
    tensors = {"layers.0.weight": np.zeros((len(action), 3)), "layers.0.bias": np.array(action)}
    limits = {"output_min": np.full(len(action), -1e6), "output_max": np.full(len(action), 1e6)}
    return parse_ecm(encode_ecm(contract, tensors | limits if wide else tensors))


def peak_speed(task, ecm):
    return rollout(StockWorld(task), Program(atomic(task), {"atomic": ecm}), np.array([3])).peak_speed[0]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("OSC_POSE", {"input_type": "absolute"}),
        ("OSC_POSE", {"input_max": 2}),
        ("OSC_POSE", {"impedance_mode": "variable_kp"}),
        ("OSC_POSE", {"output_max": [0.05] * 3 + [0, 0, 0.5], "output_min": [-0.05] * 3 + [0, 0, -0.5]}),
        ("OSC_POSE", {"gripper": {"type": "GRIP", "use_action_scaling": False}}),
        ("OSC_POSITION", {"output_max": [0.2] * 3}),
        ("OSC_POSITION", {"input_ref_frame": "world"}),
        ("JOINT_POSITION", {"input_type": "absolute"}),
        ("JOINT_VELOCITY", {"output_min": -1}),
        ("IK_POSE", {"ik_pos_limit": 0.1}),
    ],
)
def test_an_ecm_is_refused_where_its_actions_mean_something_else(kind, options):
    usual, changed = with_options(kind), with_options(kind, **options)
    for home, other in ((usual, changed), (changed, usual)):
        home.check_fits(constant(MOVE, **home.control_terms), "it")
        with pytest.raises(MarshalError, match=min(options)):
            other.check_fits(constant(MOVE, **home.control_terms), "it")
        with pytest.raises(MarshalError, match=min(options)):
            other.check_fits(constant(MOVE), "it", home)
        other.check_fits(constant(MOVE), "a pair that a library holds")


def test_options_that_leave_the_meaning_alone_are_no_part_of_the_contract():
    spelt_out = {"output_max": [0.05] * 3, "input_max": 1.0, "input_type": "delta", "gripper": {"type": "GRIP"}}
    assert with_options("OSC_POSITION", kp=80, kp_limits=[0, 50], **spelt_out).controller.action_options == {}
    assert Controller(composite="BASIC").action_options == {}
    assert Controller(composite="WHOLE_BODY_IK").action_options == {"composite": "WHOLE_BODY_IK"}


@pytest.mark.parametrize("kind", OPTIONS)
def test_the_known_options_are_robosuites_own(kind):
    robosuite = load_robosuite()
    shipped = robosuite.load_part_controller_config(default_controller=kind)
    assert shipped.keys() - {"type"} <= set(OPTIONS[kind])
    stated = {key: value for key, value in shipped.items() if key != "type"}
    assert kind == "OSC_POSE" or Controller(type=kind, options=stated).action_options == {}
    parts = robosuite.controllers.parts
    source = "".join(
        inspect.getsource(each) for each in (parts.arm.osc, parts.generic.joint_pos, parts.generic.joint_vel)
    )
    source += inspect.getsource(parts.generic.joint_tor) + inspect.getsource(parts.controller_factory)
    source += inspect.getsource(pytest.importorskip("robosuite.controllers.parts.arm.ik"))
    assert [key for key in OPTIONS[kind] if not re.search(rf"\b{key}\b", source)] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"uncouple_pos_orn": False}, "did you mean 'uncouple_pos_ori'"),
        ({"qpos_limits": None}, "unknown option of OSC_POSE 'qpos_limits'"),
        ({"control_delta": False}, "give 'input_type'"),
        ({"gripper": {"type": "GRIP", "use_scaling": False}}, "'use_scaling'"),
        ({"interpolation": "linaer"}, "did you mean 'linear'"),
    ],
)
def test_an_option_that_robosuite_would_drop_is_refused_but_a_stored_task_opens(options, cause):
    with pytest.raises(MarshalError, match=cause):
        with_options(**options)
    stored = json.loads(pick().to_bytes())
    stored["controller"]["options"] = options
    content = json.dumps(stored, separators=(",", ":")).encode()
    assert Task.model_validate_json(content).to_bytes() == content


def test_keys_that_only_another_controller_reads_bring_a_warning(caplog):
    pick(controller={"kp": 80, "frame": "world"})
    pick(controller={"type": "JOINT_POSITION", "options": {"kp": 80}})
    assert not caplog.text
    pick(controller={"type": "JOINT_POSITION", "kp": 80, "frame": "world"})
    assert "only OSC_POSE reads frame, kp" in caplog.text


def test_gains_in_an_action_reach_the_controller():
    variable = with_options(impedance_mode="variable_kp", action_size=13)
    assert action_range(variable).high.tolist() == [300] * 6 + [1] * 7
    fixed = peak_speed(pick(controller={"kp": 80}), constant(MOVE))
    assert peak_speed(variable, constant([80] * 6 + MOVE, wide=True)) == pytest.approx(fixed, rel=1e-9)
    as_released = peak_speed(pick(controller={"kp": 1}), constant(MOVE))
    assert peak_speed(variable, constant([80] * 6 + MOVE)) == pytest.approx(as_released, rel=1e-9)


@pytest.mark.parametrize(
    "keys",
    [
        {"controller": FLAT, "rate": 10},
        {"controller": {**FLAT, "output_max": ["3e-2"] * 3 + [0.3] * 3, "ramp_ratio": "2e-1"}, "rate": 10},
        {"controller": COMPOSITE, "rate": 10},
        {"options": ENV_KWARGS},
        {"env_kwargs": {**ENV_KWARGS, "controller_configs": [COMPOSITE], "robots": "Panda"}},
        ENV_ARGS,
        *({holder: ENV_ARGS} for holder in ("env_args", "env_kwargs", "options")),
        {"options": {"env_kwargs": ENV_KWARGS}},
    ],
)
def test_what_robosuite_and_robomimic_write_is_the_same_task(keys):
    assert pick(**keys).id == pick(controller=SAME_AS_FLAT, rate=10).id


def test_a_datasets_env_args_are_a_task_file_once_they_have_a_horizon(tmp_path):
    (tmp_path / "args.json").write_text(json.dumps({"base": "pick", "horizon": 6, "env_kwargs": ENV_KWARGS}, indent=4))
    assert load_task("args.json", tmp_path).id == pick(controller=SAME_AS_FLAT, rate=10).id


def test_a_flat_controller_keeps_what_our_own_keys_cannot_say():
    absolute = pick(controller={**FLAT, "control_delta": False, "kp": [1, 2, 3, 4, 5, 6]}).controller
    assert absolute.options == {"input_type": "absolute", "kp": [1, 2, 3, 4, 5, 6]}
    position = pick(controller={**FLAT, "type": "OSC_POSITION", "output_max": 0.1, "output_min": -0.1}).controller
    assert position.options == {"output_max": 0.1, "output_min": -0.1, "kp": 100, "input_ref_frame": "world"}
    assert pick(env_kwargs={**ENV_KWARGS, "lite_physics": False}).options == {"lite_physics": False}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"controller": {"type": "OSC_POSE", "uncouple_pos_ori": False}}, "unknown key 'uncouple_pos_ori'"),
        ({"controller": {**FLAT, "uncouple_pos_orn": False}}, "did you mean 'uncouple_pos_ori'"),
        ({"controller": {**FLAT, "output_max": [np.nan] * 6}}, "'output_max' must be a finite number"),
        ({"controller": {**FLAT, "output_min": None}}, "'output_min' must be a finite number"),
        ({"controller": {**FLAT, "damping": 2}}, "write 'damping_ratio'"),
        ({"controller": {"body_parts": {"right": {**FLAT, "control_delta": False}}}}, "give 'input_type'"),
        ({"controller": {"body_parts": {"right": FLAT, "left": {**FLAT, "kp": 9}}}}, "one controller for all its arms"),
        ({"env_kwargs": ENV_KWARGS, "rate": 20}, "'rate' and robosuite's 'control_freq' disagree"),
        ({"env_kwargs": "{}"}, "must be a mapping"),
    ],
)
def test_a_pasted_configuration_that_could_be_misread_is_refused(keys, cause):
    with pytest.raises(MarshalError, match=cause):
        pick(**keys)
