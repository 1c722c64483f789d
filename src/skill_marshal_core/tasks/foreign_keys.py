"""Turns robosuite's controller configurations, old and new, and robomimic's `env_kwargs` into a task's own keys."""

from __future__ import annotations

import logging
from typing import Any

from skill_marshal_core.tasks.controller import OPTIONS, Controller, as_action_scale, with_numbers

_LOG = logging.getLogger("skill_marshal.tasks")

_RENAMED = {"robots": "robots", "control_freq": "rate", "controller_configs": "controller", "env_name": "environment"}
_ENV_ARGS = ("env_name", "env_version", "type", "env_kwargs")
_SET_BY_US = ("has_renderer", "has_offscreen_renderer", "use_camera_obs", "ignore_done")
_NO_EFFECT = (*_SET_BY_US, "use_object_obs", "reward_shaping", "hard_reset", "seed", "lang", "env_lang")
"""With the keys for cameras and rendering, these change neither the physics, nor a state feature, nor success."""

_ARMS = ("right", "left")
_DAMPING_1_0 = {"damping": 1, "damping_limits": [0, 10]}
"""robosuite 1.0's names. robomimic's datasets carry them with these values, which later versions use anyway."""
_OSC_AS_SHIPPED = {
    "input_max": 1,
    "input_min": -1,
    "impedance_mode": "fixed",
    "kp_limits": [0, 300],
    "damping_ratio_limits": [0, 10],
    "position_limits": None,
    "orientation_limits": None,
    "uncouple_pos_ori": True,
    "input_type": "delta",
    "interpolation": None,
    "ramp_ratio": 0.2,
    "gripper": {"type": "GRIP"},
}
"""Options that say nothing new. A task without them runs on the faster engines."""


def with_own_keys(data: dict[str, Any]) -> dict[str, Any]:
    """A task's mapping, in which what was pasted from robosuite or robomimic is said by the task's own keys.

    Raises:
        ValueError: What was pasted cannot be said, or contradicts another key.
    """
    data = dict(data)
    if "controller" in data and _is_robosuites(data["controller"]):
        data["controller"] = _controller(data["controller"])
    for holder in ("env_args", "env_kwargs", "options"):
        if isinstance(data.get(holder), dict) and "env_kwargs" in data[holder]:
            rest = dict(data.pop(holder))
            data |= {key: rest.pop(key) for key in _ENV_ARGS if key in rest}
            if rest and holder == "options":
                data["options"] = rest
    options = data.get("options")
    if "env_kwargs" in data:
        arguments = data.pop("env_kwargs")
        data.pop("env_version", None)
        if data.pop("type", 1) != 1:
            raise ValueError("robomimic's 'type' must be 1, which is a robosuite environment")
    elif isinstance(options, dict) and options.keys() & {*_RENAMED, *_SET_BY_US}:
        arguments = data.pop("options")
    else:
        return data
    if not isinstance(arguments, dict):
        raise ValueError("env_kwargs must be a mapping, as in a robomimic dataset's env_args")
    if "env_name" in data:
        arguments = {**arguments, "env_name": data.pop("env_name")}
    return _with_arguments(data, arguments)


def _with_arguments(data: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Adds the arguments of `robosuite.make` to a task's keys. A task's own `horizon` and `options` win."""
    options = {}
    for key, value in arguments.items():
        if key in _RENAMED and value is not None:
            value = _controller(value) if key == "controller_configs" else value
            value = [value] if key == "robots" and isinstance(value, str) else value
            if data.setdefault(_RENAMED[key], value) != value:
                raise ValueError(f"'{_RENAMED[key]}' and robosuite's '{key}' disagree; keep one of them")
        elif key == "horizon":
            data.setdefault(key, value)
        elif key not in (*_RENAMED, *_NO_EFFECT) and not str(key).startswith(("camera_", "render")):
            options[key] = value
    if options and isinstance(own := data.get("options", {}), dict):
        data["options"] = options | own
    return data


def _is_robosuites(controller: Any) -> bool:
    """Whether it is a whole configuration. One stray option among our own keys is a mistake, and is refused later."""
    if not isinstance(controller, dict):
        return False
    ours = controller.keys() & Controller.model_fields.keys() - {"type", "kp", "damping_ratio"}
    return not ours and bool(controller.keys() & {"body_parts", "output_max", "control_delta", "ik_pos_limit"})


def _controller(config: Any) -> dict[str, Any]:
    """A task's `controller`, from a flat or composite configuration, or a list with one for each robot."""
    if isinstance(config, list):
        return _the_one([_controller(each) for each in config], "robots")
    if not isinstance(config, dict) or not isinstance(config.get("body_parts", {}), dict):
        raise ValueError(f"expected a controller's configuration, got {config!r:.60}")
    if "body_parts" not in config:
        return _arm(config, before_1_5=not config.keys() & {"input_type", "input_ref_frame"})
    parts = dict(config["body_parts"])
    parts |= parts.pop("arms") if isinstance(parts.get("arms"), dict) else {}
    if others := [name for name in parts if name not in _ARMS]:
        _LOG.warning("only the arms' controller is read; any %s keeps the robot's own", ", ".join(map(str, others)))
    controller = _the_one([_arm(parts[side], before_1_5=False) for side in _ARMS if side in parts], "arms")
    if config.get("type", "BASIC") != "BASIC":
        controller["composite"] = config["type"]
    if specific := config.get("composite_controller_specific_configs"):
        controller["composite_options"] = specific
    return controller


def _the_one(controllers: list[dict[str, Any]], owners: str) -> dict[str, Any]:
    if not controllers or controllers.count(controllers[0]) != len(controllers):
        raise ValueError(f"a task has one controller for all its {owners}, and these differ or are missing")
    return controllers[0]


def _arm(config: Any, before_1_5: bool) -> dict[str, Any]:
    if not isinstance(config, dict) or not isinstance(config.get("type"), str):
        raise ValueError(f"an arm's controller needs a 'type', one of {', '.join(OPTIONS)}")
    options = with_numbers(config)
    kind = options.pop("type")
    controller: dict[str, Any] = {"type": kind}
    for key, harmless in _DAMPING_1_0.items():
        if options.pop(key, harmless) != harmless:
            new = key.replace("damping", "damping_ratio")
            raise ValueError(f"robosuite no longer reads '{key}'; write '{new}' if it had effect, or delete it")
    if kind in ("OSC_POSE", "OSC_POSITION"):
        if before_1_5:
            delta = options.pop("control_delta", True)
            options |= {"input_ref_frame": "world", "input_type": "delta" if delta else "absolute"}
        elif "input_type" in options or options.get("control_delta") is True:
            options.pop("control_delta", None)
        options = {key: value for key, value in options.items() if (key, value) not in _OSC_AS_SHIPPED.items()}
    if kind == "OSC_POSE":
        controller["frame"] = options.pop("input_ref_frame", "base")
        for gain in ("kp", "damping_ratio"):
            if not isinstance(options.get(gain, []), list):
                controller[gain] = options.pop(gain)
        if {"output_max", "output_min"} <= options.keys() and (scale := as_action_scale(options)):
            controller["action_scale"] = scale
            del options["output_max"], options["output_min"]
    return {**controller, "options": options}
