"""The arms' controller: its keys, robosuite's options for it, and which of those give an action its meaning."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, PositiveFloat

from skill_marshal_core.errors import unknown
from skill_marshal_core.schema import ExtendedDocument

_SCALE = ("input_max", "input_min", "output_max", "output_min")
_GAINS = ("kp", "damping_ratio", "impedance_mode", "kp_limits", "damping_ratio_limits")
_EVERY = ("interpolation", "ramp_ratio", "gripper")
_OSC = (*_SCALE, *_GAINS, "position_limits", "orientation_limits", "uncouple_pos_ori", "input_type", "input_ref_frame")
_IK = ("ik_pos_limit", "ik_ori_limit", "ik_integration_dt", "ik_pseudo_inverse_damping", "ik_max_dq", "converge_steps")

OPTIONS = {
    "OSC_POSE": (*_OSC, *_EVERY),
    "OSC_POSITION": (*_OSC, *_EVERY),
    "IK_POSE": (*_IK, "nullspace_joint_weights", "kp", "kv", "kd", "damping_ratio", "control_delta", *_EVERY),
    "JOINT_POSITION": (*_SCALE, *_GAINS, "kd", "qpos_limits", "input_type", "use_torque_compensation", *_EVERY),
    "JOINT_VELOCITY": (*_SCALE, "kp", "velocity_limits", "use_torque_compensation", *_EVERY),
    "JOINT_TORQUE": (*_SCALE, "torque_limits", "use_torque_compensation", *_EVERY),
}
"""The keys that each of robosuite's arm controllers reads. It drops any other without a word."""

ENVIRONMENTS_OWN = "gymnasium"
"""The `type` that stands for no controller: an action goes to the environment as it is."""

_NUMERIC = (*_SCALE, "kp", "damping_ratio", "kp_limits", "damping_ratio_limits", "ramp_ratio")
_NUMBERS: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(pydantic.FiniteFloat | list[pydantic.FiniteFloat])

_GRIPPER = {"type": "GRIP", "use_action_scaling": True}
_USUAL_STEP = {"OSC_POSITION": 0.05, "JOINT_POSITION": 0.05, "JOINT_VELOCITY": 0.5, "JOINT_TORQUE": 0.1}
_USUAL = {
    "input_type": "delta",
    "control_delta": True,
    "input_ref_frame": "base",
    "input_max": 1,
    "input_min": -1,
    "ik_pos_limit": 0.02,
    "ik_ori_limit": 0.05,
    "impedance_mode": "fixed",
    "kp_limits": [0, 300],
    "damping_ratio_limits": [0, 10],
    "gripper": _GRIPPER,
}
"""The options that say what an action means, besides `output_max` and `output_min`, as robosuite ships them."""

_LIMITED_MODES = {"kp_limits": ("variable", "variable_kp"), "damping_ratio_limits": ("variable",)}


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


NO_FLAG = pydantic.BeforeValidator(_refuse_flag)
Scale = Annotated[PositiveFloat, NO_FLAG]


class Controller(ExtendedDocument):
    """The arms' controller. The scale, frame and gains apply to `OSC_POSE`; other types take theirs as `options`.

    Attributes:
        action_scale: Metres and radians that an action of 1 asks for.
        kp: Stiffness, in 1/s^2.
        options: Further keys of robosuite's configuration of each arm.
        composite: The registered composite controller that shares an action out, in place of the robot's own.
        composite_options: Its `composite_controller_specific_configs`.
    """

    optional_keys = ("options", "composite", "composite_options")

    type: str = "OSC_POSE"
    action_scale: tuple[Scale, Scale] = (0.05, 0.5)
    frame: Literal["base", "world"] = "base"
    kp: float = Field(150.0, gt=0)
    damping_ratio: float = Field(1.0, gt=0)
    options: dict[str, pydantic.JsonValue] = Field(default_factory=dict)
    composite: str = ""
    composite_options: dict[str, pydantic.JsonValue] = Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _say_each_term_one_way(self) -> Controller:
        """Refuses an option that one of the named keys can say, since an ECM's contract is checked against those."""
        keys, given = {"type": "type"}, self.options
        if self.type == "OSC_POSE":
            keys["input_ref_frame"] = "frame"
            if not {"output_max", "output_min"} <= given.keys() or as_action_scale(given):
                keys |= {"output_max": "action_scale", "output_min": "action_scale"}
        if hidden := sorted(keys.keys() & given.keys()):
            raise ValueError(f"give '{keys[hidden[0]]}' in place of the option '{hidden[0]}'")
        return self

    @property
    def action_options(self) -> dict[str, Any]:
        """The options that give an action another meaning than usual, in a form that is equal when the meanings are."""
        if self.type == ENVIRONMENTS_OWN:
            return dict(self.options)
        usual: dict[str, Any] = {"output_max": None, "output_min": None, **_USUAL}
        if step := _USUAL_STEP.get(self.type):
            usual |= {"output_max": step, "output_min": -step}
        mode = self.options.get("impedance_mode")
        read = [key for key in OPTIONS.get(self.type, ()) if mode in _LIMITED_MODES.get(key, (mode,))]
        given = {key: _collapsed(value) for key, value in self.options.items() if key in usual and key in read}
        if isinstance(gripper := given.get("gripper"), dict):
            given["gripper"] = {key: gripper.get(key, default) for key, default in _GRIPPER.items()}
        composite = {"composite": self.composite.replace("BASIC", ""), "composite_options": self.composite_options}
        changed = {key: given[key] for key in sorted(given) if given[key] != usual[key]}
        return changed | {key: value for key, value in composite.items() if value}

    @property
    def variable_gains(self) -> bool:
        """Whether an action begins with the gains that it is to be carried out with."""
        return "impedance_mode" in self.action_options

    @property
    def unit_actions(self) -> bool:
        """Whether every value of an action lies from -1 to 1. Gains and absolute goals do not."""
        wider = {"impedance_mode", "input_type", "control_delta", "input_max", "input_min"}
        absolute = "absolute" in self.composite_options.values()
        return not (absolute or wider & self.action_options.keys())

    @property
    def idle_keys(self) -> list[str]:
        """The keys for `OSC_POSE` that were changed although the `type` is another, and so have no effect."""
        changed = self.model_dump(include={"action_scale", "frame", "kp", "damping_ratio"}, exclude_defaults=True)
        return [] if self.type == "OSC_POSE" else list(changed)

    def unread_option(self, own_modules: bool) -> str | None:
        """Names an option that robosuite would drop, or gives None. Stored tasks are not held to this.

        Args:
            own_modules: The task has modules, so its `composite` may be the user's, and read keys of its own.
        """
        if self.type not in OPTIONS:
            return None
        read, gripper = OPTIONS[self.type], self.options.get("gripper")
        for key, value in self.options.items():
            if key == "control_delta" and key not in read:
                if value is not (self.options.get("input_type", "delta") == "delta"):
                    return "robosuite no longer reads 'control_delta'; give 'input_type' as delta or absolute"
            elif key not in read and not (own_modules and self.composite and not _resembles(key, read)):
                return unknown(f"option of {self.type}", key, read)
        if isinstance(gripper, dict) and (extra := gripper.keys() - _GRIPPER.keys()):
            return unknown("key of 'gripper'", min(extra), _GRIPPER)
        if (kind := self.options.get("interpolation")) not in (None, "linear"):
            return unknown("interpolation", kind, ("linear", "null"))
        return None


def environments_own(low: Sequence[float | None], high: Sequence[float | None]) -> Controller:
    """What stands for the controller of an environment that takes actions from `low` to `high`. None is no limit."""
    if set(low) <= {-1} and set(high) <= {1}:
        return Controller(type=ENVIRONMENTS_OWN)
    return Controller(type=ENVIRONMENTS_OWN, options={"input_min": list(low), "input_max": list(high)})


def with_numbers(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` whose scales and gains are numbers. YAML reads JSON's `5e-2` as text.

    Raises:
        ValueError: One is no finite number, nor a list of them.
    """
    read = dict(options)
    for key in filter(options.__contains__, _NUMERIC):
        try:
            numbers = _NUMBERS.validate_python(options[key])
        except pydantic.ValidationError:
            raise ValueError(f"'{key}' must be a finite number or a list of them, not {options[key]!r:.60}") from None
        read[key] = options[key] if numbers == options[key] else numbers
    return read


def as_action_scale(options: Mapping[str, Any]) -> list[float] | None:
    """The `action_scale` that says the same as `OSC_POSE`'s `output_max` and `output_min`, if one does."""
    high, low = (_per_axis(options[key]) for key in ("output_max", "output_min"))
    if len(high) != 6 or not all(isinstance(each, int | float) and each > 0 for each in high):
        return None
    even = high == [high[0]] * 3 + [high[3]] * 3 and low == [-each for each in high]
    return [high[0], high[3]] if even else None


def _per_axis(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * 6


def _collapsed(value: Any) -> Any:
    """A list of equal values as that one value, which robosuite takes to mean the same."""
    return value[0] if isinstance(value, list) and value and value.count(value[0]) == len(value) else value


def _resembles(key: str, known: tuple[str, ...]) -> bool:
    return bool(difflib.get_close_matches(key, known, cutoff=0.85))
