"""A task: a robosuite environment, and the terms on which its episodes run and are judged."""

from __future__ import annotations

import functools
import importlib.util
import logging
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, PositiveInt

from skill_marshal_core._moved import keep_old_names
from skill_marshal_core.ecm.camera import MAX_CAMERAS, Camera
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import Document, ExtendedDocument, Name, is_yaml_path, read_yaml, shipped_names, validate
from skill_marshal_core.tasks.controller import NO_FLAG
from skill_marshal_core.tasks.controller import Controller as Controller
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.foreign_keys import with_own_keys
from skill_marshal_core.tasks.predicates import compile_predicate

_warn_once = functools.cache(logging.getLogger("skill_marshal.tasks").warning)


def _check_module_name(name: str) -> str:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"'{name}' is no module's name; write it as Python's import takes it, such as my_robots.arm")
    return name


Size = Annotated[PositiveInt, NO_FLAG]
ModuleName = Annotated[str, pydantic.AfterValidator(_check_module_name)]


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
        goal: A predicate on noise-free features that stands for robosuite's success flag, and is checked against it.
        cameras: The cameras that a skill may read, by the scene's names. Each adds the feature `<camera>_image`.
    """

    optional_keys = ("modules", "action_delay", "goal", "cameras")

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
    goal: str = ""
    cameras: dict[str, Camera] = Field(default_factory=dict, max_length=MAX_CAMERAS)

    @pydantic.field_validator("goal")
    @classmethod
    def _check_goal(cls, goal: str, given: pydantic.ValidationInfo) -> str:
        if goal and "features" in given.data:
            compile_predicate(goal, Layout(given.data["features"]))
        return goal

    @property
    def layout(self) -> Layout:
        return Layout(self.features)

    @property
    def images(self) -> dict[str, Camera]:
        """The camera behind each image feature. Images are no part of `features` or of the `layout`."""
        return {f"{name}_image": camera for name, camera in self.cameras.items()}

    def changed(self, **changes: Any) -> Task:
        """A validated copy with some keys replaced."""
        return validate(Task, {**self.model_dump(), **changes}, f"task '{self.name}'")

    @property
    def control_terms(self) -> dict[str, Any]:
        """The keys of a contract that say what this task's actions mean."""
        control = self.controller
        terms = {"controller": control.type, "action_scale": control.action_scale, "frame": control.frame}
        return {**terms, "rate": self.rate, "action_options": control.action_options}

    def check_fits(self, ecm: Ecm | Summary, source: str, home: Task | None = None) -> None:
        """Refuses an ECM whose contract this task cannot honour.

        Args:
            home: The task that the ECM was made for. Its options stand in if the contract states none. It is given
                when an ECM is first put to another task, and not for a pair that a library already holds.
        """
        contract = ecm.contract

        def refuse(cause: str) -> MarshalError:
            return MarshalError(Code.CONTRACT_MISMATCH, f"{source} does not fit task '{self.name}': {cause}")

        for name, camera in (contract.images or {}).items():
            if name not in self.images:
                raise refuse(f"it reads an {unknown('image', name, self.images)}; see the task's 'cameras'")
            if camera != self.images[name]:
                raise refuse(f"it was trained with '{name}' at {camera}, but the task has {self.images[name]}")
        try:
            width = len(self.layout.columns(contract.state_features))
        except MarshalError as error:
            raise refuse(error.message) from None
        if width != ecm.input_size:
            sizes = ", ".join(f"{name} {self.features[name]}" for name in contract.state_features)
            raise refuse(f"its first layer takes {ecm.input_size} inputs, but its features give {width} ({sizes})")
        if ecm.action_size != self.action_size:
            raise refuse(f"it gives {ecm.action_size} actions, but the task takes {self.action_size}")
        offered = self.control_terms
        trained = {term: getattr(contract, term) for term in offered}
        options, task_options = trained.pop("action_options"), offered["action_options"]
        if options is None:
            options = (home or self).controller.action_options
        for term, value in trained.items():
            if value is not None and value != offered[term]:
                raise refuse(f"it was trained with {term} {value}, but the task has {offered[term]}")
        for key in sorted({*options, *task_options}):
            if options.get(key) != task_options.get(key):
                had, has = (
                    f"{key} {each[key]}" if key in each else f"the usual {key}" for each in (options, task_options)
                )
                raise refuse(f"it was trained with {had}, but the task has {has}")
        if self.controller.variable_gains and contract.format < 3:
            clipped = f"ECM {ecm.id[:12]} is clipped to [-1, 1]"
            _warn_once(f"{clipped}, so it gives task '{self.name}' no gain above 1; import it again")


FindSizes = Callable[[Task], tuple[int, dict[str, int]]]
"""Gives a task's action size and the size of each feature that it offers, whatever sizes it lists."""

DEFAULT_FIND_SIZES = "skill_marshal_core.sim.stock.survey:survey"
"""The entry point of the `FindSizes` that serves when a caller gives none. It is loaded only then."""


def load_task(
    reference: object, folder: Path = Path(), find_sizes: FindSizes | None = None, held: bool = False
) -> Task:
    """A task from a shipped name, a YAML path under `folder`, or a mapping.

    A file or mapping with the key `base` starts from that shipped task, and replaces the keys it gives.
    It may hold a controller's configuration from robosuite, or a robomimic dataset's `env_kwargs`.
    Sizes that it leaves out are found by `find_sizes`, or else by building it in robosuite.
    A controller's option that robosuite would drop is refused, unless a library has `held` the task, as in an edit.
    """
    source = "task"
    if isinstance(reference, str):
        if not is_yaml_path(reference):
            return _load_shipped(reference)
        source, reference = str(folder / reference), read_yaml(folder / reference)
    if not isinstance(reference, dict):
        return validate(Task, reference, source)
    if "phases" in reference:
        raise MarshalError(Code.BAD_CONFIG, f"{source} is a composition; this takes a task, which has no 'phases'")
    try:
        data = _on_base(with_own_keys(reference))
    except ValueError as error:
        raise MarshalError(Code.BAD_CONFIG, f"{source}: {error}") from None
    if not ("action_size" in data and isinstance(data.get("features"), dict)):
        data = _with_sizes(data, source, find_sizes)
    task = validate(Task, data, source)
    if not held and (cause := task.controller.unread_option(bool(task.modules))):
        raise MarshalError(Code.BAD_CONFIG, f"{source}: controller.options: {cause}")
    if idle := ", ".join(task.controller.idle_keys):
        _warn_once(
            f"{source}: only OSC_POSE reads {idle}; give {task.controller.type} its own under controller.options"
        )
    return task


@functools.cache
def _load_shipped(name: str) -> Task:
    return load_task(str(_shipped_task(name)))


def _on_base(data: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys of the `base` task, less the sizes that no longer hold."""
    if "base" not in data:
        return data
    changes = dict(data)
    base = read_yaml(_shipped_task(str(changes.pop("base"))))
    if any(changes.get(key, base.get(key)) != base.get(key) for key in ("environment", "robots")):
        del base["features"], base["action_size"]
    elif isinstance(control := changes.get("controller"), dict):
        gains = (
            isinstance(control.get("options"), dict) and control["options"].get("impedance_mode", "fixed") != "fixed"
        )
        if gains or control.get("type", "OSC_POSE") != "OSC_POSE":
            del base["action_size"]
    return {**base, **changes}


def _with_sizes(data: dict[str, Any], source: str, find_sizes: FindSizes | None) -> dict[str, Any]:
    """Fills in the sizes that `data` leaves out.

    `features` may be missing, which means all of them, or a list of names.
    """
    wanted = data.get("features")
    unsized = wanted is None or (isinstance(wanted, list) and all(isinstance(name, str) for name in wanted))
    blanks = {"features": {"none": 1}, "goal": ""} if unsized else {}
    outline = validate(Task, {"action_size": 1, **data, **blanks}, source)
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


keep_old_names(__name__)
