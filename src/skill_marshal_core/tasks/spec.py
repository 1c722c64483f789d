"""A task: a robosuite environment, and the terms on which its episodes run and are judged."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import Document, Name, is_yaml_path, read_yaml, shipped_names, validate
from skill_marshal_core.tasks.features import Layout


class Controller(Document):
    """The arm controller. All but `type` apply to `OSC_POSE`; other types keep robosuite's defaults.

    Attributes:
        action_scale: Metres and radians that an action of 1 asks for.
        kp: Stiffness, in 1/s^2.
    """

    type: str = "OSC_POSE"
    action_scale: tuple[PositiveFloat, PositiveFloat] = (0.05, 0.5)
    frame: Literal["base", "world"] = "base"
    kp: float = Field(150.0, gt=0)
    damping_ratio: float = Field(1.0, gt=0)


class Noise(Document):
    """Gaussian noise on every feature, and the share of actions that are replaced by zeros."""

    observation_sigma: float = Field(0.0, ge=0)
    action_drop: float = Field(0.0, ge=0, le=1)


class Dynamics(Document):
    """Factors on the arms' joint damping and dry friction, to model a robot that differs."""

    joint_damping: float = Field(1.0, ge=0)
    joint_friction: float = Field(1.0, ge=0)


class Task(Document):
    """See `docs/configuration.md`.

    Attributes:
        options: Further keyword arguments of `robosuite.make`.
        rate: Control steps a second.
        horizon: The most control steps in an episode.
        success: Whether robosuite's success flag counts at the `final` step or at `any` step.
        features: The size of each observation, by robosuite's name.
    """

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
    features: dict[str, PositiveInt] = Field(min_length=1)

    @property
    def layout(self) -> Layout:
        return Layout(self.features)

    def changed(self, **changes: Any) -> Task:
        """A validated copy with some keys replaced."""
        return validate(Task, {**self.model_dump(), **changes}, f"task '{self.name}'")

    def check_fits(self, ecm: Ecm, source: str) -> None:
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


def load_task(reference: object, folder: Path = Path()) -> Task:
    """A task from a shipped name, a YAML path under `folder`, or a mapping.

    A file or mapping with the key `base` starts from that shipped task, and replaces the keys it gives.
    """
    source = "task"
    if isinstance(reference, str):
        path = folder / reference if is_yaml_path(reference) else _shipped_task(reference)
        reference, source = read_yaml(path), str(path)
    if isinstance(reference, dict) and "base" in reference:
        changes = dict(reference)
        reference = {**read_yaml(_shipped_task(str(changes.pop("base")))), **changes}
    return validate(Task, reference, source)


def _shipped_task(name: str) -> Path:
    if name not in shipped_names("tasks"):
        raise MarshalError(Code.BAD_CONFIG, unknown("task", name, shipped_names("tasks")))
    return shipped("config", "tasks", f"{name}.yaml")
