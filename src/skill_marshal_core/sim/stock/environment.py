"""Builds and seeds the robosuite environment that a task describes."""

from __future__ import annotations

import contextlib
import copy
import inspect
import sys
import threading
import xml.etree.ElementTree as ET
from typing import Any

import numpy as np

from skill_marshal_core.ecm.camera import Camera
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.sim.modules import import_modules
from skill_marshal_core.sim.seeding import episode_rng, model_rng, variant_of
from skill_marshal_core.sim.stock.compat import load_robosuite
from skill_marshal_core.sim.stock.dynamics import alter_dynamics
from skill_marshal_core.tasks.spec import Dynamics, Task

ENVIRONMENT_LOCK = threading.Lock()
"""For environments that threads share. There is one for all, since a user's may draw from NumPy's global generator."""
_ORIENTATIONS = ("axisangle", "euler", "xyaxes", "zaxis")
_LENS = ("focal", "focalpixel", "principal", "principalpixel", "sensorsize")


def make_environment(task: Task) -> Any:
    """A robosuite environment whose observations and actions are checked against `task`."""
    env = build_environment(task)
    _check_against(task, env)
    return env


def build_environment(task: Task, **rendering: Any) -> Any:
    """The environment of `task`, whatever features and action size that lists.

    It renders nothing, unless `rendering` holds robosuite's arguments for that.
    """
    robosuite = load_robosuite()
    import_modules(task.modules, f"task '{task.name}'")
    _check_names(task)
    options = {"reward_shaping": True, "seed": 0}
    taken = inspect.signature(robosuite.environments.base.REGISTERED_ENVS[task.environment]).parameters
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in taken.values()):
        options = {key: value for key, value in options.items() if key in taken}
    try:
        # Some environments print as they are built, and a command's results go to stdout.
        with contextlib.redirect_stdout(sys.stderr):
            env = robosuite.make(
                task.environment,
                robots=list(task.robots),
                controller_configs=[_controller_config(task, robot) for robot in task.robots],
                control_freq=task.rate,
                has_renderer=False,
                ignore_done=True,
                **{"has_offscreen_renderer": False, "use_camera_obs": False, **rendering},
                **{**options, **task.options},
            )
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise MarshalError(Code.BAD_CONFIG, f"robosuite cannot build task '{task.name}': {cause}") from error
    if task.dynamics != Dynamics():
        env.set_xml_processor(lambda xml: alter_dynamics(xml, task.dynamics, env.rng))
    for name in task.cameras:
        if name not in (known := env.sim.model.camera_names):
            raise MarshalError(Code.BAD_CONFIG, f"task '{task.name}': {unknown('camera', name, known)}")
    if task.cameras:
        env.set_xml_processor(lambda xml: _place_cameras(xml, task.cameras))
    env.hard_reset = False
    return env


def feature_sizes(env: Any) -> dict[str, int]:
    """Resets `env`, and returns the size of every observation that it offers."""
    return {name: int(np.size(value)) for name, value in env.reset().items()}


def reseed(env: Any, rng: np.random.Generator) -> None:
    """Makes `env` draw what `rng` would. robosuite's samplers hold the generator itself, so it must change in place."""
    env.rng.bit_generator.state = rng.bit_generator.state
    if not type(env).__module__.startswith("robosuite."):
        # A user's environment may draw from NumPy's global generator, or leave its samplers unseeded.
        np.random.seed(rng.integers(1 << 32))
        _share_generator(getattr(env, "placement_initializer", None), env.rng)


def generator_states(env: Any) -> tuple[object, ...]:
    """The state of the generators that `reseed` sets, in a form that compares."""
    _, key, *rest = np.random.get_state()
    return env.rng.bit_generator.state, np.asarray(key).tobytes(), *rest


def _share_generator(sampler: Any, rng: np.random.Generator) -> None:
    if sampler is not None:
        sampler.rng = rng
        for each in getattr(sampler, "samplers", {}).values():
            _share_generator(each, rng)


def load_variant(env: Any, variant: int) -> None:
    """Rebuilds the model, with the sizes of `variant`."""
    env.hard_reset = True
    reseed(env, model_rng(variant))
    env.reset()
    env.hard_reset = False


def reset_environment(env: Any, seed: int) -> dict[str, Any]:
    """Starts the episode of `seed`, and returns its first observation."""
    load_variant(env, variant_of(seed))
    reseed(env, episode_rng(seed))
    return dict(env.reset())


def _check_names(task: Task) -> None:
    robosuite, control = load_robosuite(), task.controller
    choices = [
        ("environment", task.environment, robosuite.ALL_ENVIRONMENTS),
        ("controller", control.type, robosuite.ALL_PART_CONTROLLERS),
        ("composite controller", control.composite or "BASIC", robosuite.ALL_COMPOSITE_CONTROLLERS),
        *(("robot", robot, robosuite.robots.ROBOT_CLASS_MAPPING) for robot in task.robots),
    ]
    for kind, name, valid in choices:
        if name not in valid:
            hint = "" if kind == "controller" else "; one of your own needs its module under 'modules'"
            raise MarshalError(Code.BAD_CONFIG, f"task '{task.name}': {unknown(kind, name, valid)}{hint}")


def _controller_config(task: Task, robot: str) -> dict[str, Any]:
    robosuite, control = load_robosuite(), task.controller
    config: dict[str, Any] = robosuite.load_composite_controller_config(robot=robot)
    arm = robosuite.load_part_controller_config(default_controller=control.type)
    if control.type == "OSC_POSE":
        limits = np.repeat(control.action_scale, 3)
        arm.update(output_max=limits.tolist(), output_min=(-limits).tolist(), input_ref_frame=control.frame)
        arm.update(kp=control.kp, damping_ratio=control.damping_ratio)
    for side in {"right", "left"} & config["body_parts"].keys():
        config["body_parts"][side] = {**arm, "gripper": {"type": "GRIP"}, **control.options}
    # A humanoid's own composite may be absent, or be inverse kinematics, which needs joint position control.
    absent = config["type"] not in robosuite.ALL_COMPOSITE_CONTROLLERS
    if control.composite or absent or (config["type"] == "WHOLE_BODY_IK" and control.type != "JOINT_POSITION"):
        config["type"] = control.composite or "BASIC"
    if control.composite_options:
        config["composite_controller_specific_configs"] = copy.deepcopy(control.composite_options)
    return config


def _place_cameras(xml: str, cameras: dict[str, Camera]) -> str:
    root = ET.fromstring(xml)
    for element in root.iterfind("worldbody//camera"):
        if camera := cameras.get(element.get("name", "")):
            lens = camera.fovy and (camera.fovy,)
            changes = (("pos", camera.position, ()), ("quat", camera.quaternion, _ORIENTATIONS), ("fovy", lens, _LENS))
            for key, values, rivals in changes:
                if values:
                    element.attrib = {name: text for name, text in element.items() if name not in rivals}
                    element.set(key, " ".join(map(repr, values)))
    return ET.tostring(root, encoding="unicode")


def _check_against(task: Task, env: Any) -> None:
    offered = feature_sizes(env)
    for name, size in task.features.items():
        if name not in offered:
            raise MarshalError(Code.BAD_CONFIG, f"task '{task.name}': {unknown('feature', name, offered)}")
        if size != offered[name]:
            raise _wrong_size(task, f"'{name}' has {offered[name]} values, not {size}")
    if task.action_size != env.action_dim:
        raise _wrong_size(task, f"action_size must be {env.action_dim}, not {task.action_size}")


def _wrong_size(task: Task, cause: str) -> MarshalError:
    remedy = "leave out 'features' and 'action_size' to have them found"
    return MarshalError(Code.BAD_CONFIG, f"task '{task.name}': {cause}; {remedy}")
