"""A task: a robosuite environment, and the terms on which its episodes run and are judged."""

from __future__ import annotations

import importlib.util
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import Document, ExtendedDocument, Name, is_yaml_path, read_yaml, shipped_names, validate
from skill_marshal_core.tasks.features import Layout

_POSE_TERMS = {"output_max": "action_scale", "output_min": "action_scale", "input_ref_frame": "frame"}


def _check_module_name(name: str) -> str:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"'{name}' is no module's name; write it as Python's import takes it, such as my_robots.arm")
    return name


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


_NO_FLAG = pydantic.BeforeValidator(_refuse_flag)
Scale = Annotated[PositiveFloat, _NO_FLAG]
Size = Annotated[PositiveInt, _NO_FLAG]
ModuleName = Annotated[str, pydantic.AfterValidator(_check_module_name)]


class Controller(ExtendedDocument):
    """The arms' controller. The scale, frame and gains apply to `OSC_POSE`; other types keep robosuite's defaults.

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
    def _keep_the_contract_true(self) -> Controller:
        """Refuses an option that overrides one of the named terms.

        An ECM's contract is checked against these terms, so `options` may not change them unseen.
        """
        terms = {"type": "type"} | (_POSE_TERMS if self.type == "OSC_POSE" else {})
        if hidden := sorted(terms.keys() & self.options.keys()):
            raise ValueError(f"give '{terms[hidden[0]]}' in place of the option '{hidden[0]}'")
        return self


class Noise(Document):
    """Gaussian noise on every feature, and the share of actions that are replaced by zeros."""

    observation_sigma: float = Field(0.0, ge=0)
    action_drop: float = Field(0.0, ge=0, le=1)


class Dynamics(Document):
    """Factors on the arms' joint damping and dry friction, to model a robot that differs."""

    joint_damping: float = Field(1.0, ge=0)
    joint_friction: float = Field(1.0, ge=0)


class Task(ExtendedDocument):
    """A robosuite environment, and the terms on which its episodes run and are judged. See `docs/configuration.md`.

    Attributes:
        options: Further keyword arguments of `robosuite.make`.
        rate: Control steps a second.
        horizon: The most control steps in an episode.
        success: Whether robosuite's success flag counts at the `final` step or at `any` step.
        features: The size of each observation, by robosuite's name.
        modules: The Python modules that register the user's own environment, robots or controller.
        action_delay: Control steps between choosing an action and its reaching the robot.
    """

    optional_keys = ("modules", "action_delay")

    name: Name
    environment: str
    robots: tuple[str, ...] = Field(min_length=1)
    options: dict[str, pydantic.JsonValue] = Field(default_factory=dict)
    controller: Controller = Controller()
    dynamics: Dynamics = Dynamics()
    rate: int = Field(20, ge=1, le=500)
    horizon: int = Field(ge=1, le=100_000)
    success: Literal["final", "any"]
    noise: Noise = Noise()
    action_size: int = Field(ge=1)
    features: dict[str, Size] = Field(min_length=1)
    modules: tuple[ModuleName, ...] = ()
    action_delay: int = Field(0, ge=0, le=1000)

    @property
    def layout(self) -> Layout:
        return Layout(self.features)

    def changed(self, **changes: Any) -> Task:
        """A validated copy with some keys replaced."""
        return validate(Task, {**self.model_dump(), **changes}, f"task '{self.name}'")

    def check_fits(self, ecm: Ecm | Summary, source: str) -> None:
        """Refuses an ECM whose contract this task cannot honour."""
        contract, control = ecm.contract, self.controller

        def refuse(cause: str) -> MarshalError:
            return MarshalError(Code.CONTRACT_MISMATCH, f"{source} does not fit task '{self.name}': {cause}")

        try:
            width = len(self.layout.columns(contract.features))
        except MarshalError as error:
            raise refuse(error.message) from None
        if width != ecm.input_size:
            sizes = ", ".join(f"{name} {self.features[name]}" for name in contract.features)
            raise refuse(f"its first layer takes {ecm.input_size} inputs, but its features give {width} ({sizes})")
        if ecm.action_size != self.action_size:
            raise refuse(f"it gives {ecm.action_size} actions, but the task takes {self.action_size}")
        terms = {"controller": control.type, "action_scale": control.action_scale, "frame": control.frame}
        for term, offered in {**terms, "rate": self.rate}.items():
            trained = getattr(contract, term)
            if trained is not None and trained != offered:
                raise refuse(f"it was trained with {term} {trained}, but the task has {offered}")


FindSizes = Callable[[Task], tuple[int, dict[str, int]]]
"""Gives a task's action size and the size of each feature that it offers, whatever sizes it lists."""

DEFAULT_FIND_SIZES = "skill_marshal_core.sim.stock.survey:survey"
"""The entry point of the `FindSizes` that serves when a caller gives none. It is loaded only then."""


def load_task(reference: object, folder: Path = Path(), find_sizes: FindSizes | None = None) -> Task:
    """A task from a shipped name, a YAML path under `folder`, or a mapping.

    A file or mapping with the key `base` starts from that shipped task, and replaces the keys it gives.
    Sizes that it leaves out are found by `find_sizes`, or else by building it in robosuite.
    """
    source = "task"
    if isinstance(reference, str):
        path = folder / reference if is_yaml_path(reference) else _shipped_task(reference)
        reference, source = read_yaml(path), str(path)
    if isinstance(reference, dict) and "phases" in reference:
        raise MarshalError(Code.BAD_CONFIG, f"{source} is a composition; this takes a task, which has no 'phases'")
    if isinstance(reference, dict) and "base" in reference:
        changes = dict(reference)
        base = read_yaml(_shipped_task(str(changes.pop("base"))))
        if any(changes.get(key, base.get(key)) != base.get(key) for key in ("environment", "robots")):
            del base["features"], base["action_size"]
        reference = {**base, **changes}
    if isinstance(reference, dict) and not ("action_size" in reference and isinstance(reference.get("features"), dict)):
        reference = _with_sizes(reference, source, find_sizes)
    return validate(Task, reference, source)


def _with_sizes(data: dict[str, Any], source: str, find_sizes: FindSizes | None) -> dict[str, Any]:
    """Fills in the sizes that `data` leaves out.

    `features` may be missing, which means all of them, or a list of names.
    """
    wanted = data.get("features")
    unsized = wanted is None or (isinstance(wanted, list) and all(isinstance(name, str) for name in wanted))
    outline = validate(Task, {"action_size": 1, **data, **({"features": {"none": 1}} if unsized else {})}, source)
    action_size, offered = find_sizes(outline) if find_sizes else _survey(outline, source)
    for name in wanted or ():
        if name not in offered:
            raise MarshalError(Code.BAD_CONFIG, f"{source}: {unknown('feature', name, offered)}")
    features = {name: offered[name] for name in (offered if wanted is None else wanted)} if unsized else wanted
    return {"action_size": action_size, **data, "features": features}


def _survey(outline: Task, source: str) -> tuple[int, dict[str, int]]:
    if importlib.util.find_spec("robosuite") is None:
        raise MarshalError(Code.UNAVAILABLE, f"{source} leaves out sizes, and no simulator is installed to find them")
    find_sizes: FindSizes = pkgutil.resolve_name(DEFAULT_FIND_SIZES)
    return find_sizes(outline)


def _shipped_task(name: str) -> Path:
    if name not in shipped_names("tasks"):
        raise MarshalError(Code.BAD_CONFIG, unknown("task", name, shipped_names("tasks")))
    return shipped("config", "tasks", f"{name}.yaml")
