"""A task: a simulated environment, and the terms on which its episodes run and are judged."""

from __future__ import annotations

import functools
import importlib.util
import logging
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
from skill_marshal_core.tasks.controller import NO_FLAG, environments_own
from skill_marshal_core.tasks.controller import Controller as Controller
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.foreign_keys import with_own_keys
from skill_marshal_core.tasks.gymnasium_names import refuse_unlisted_code, with_module_listed
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.simulators import (
    SIMULATORS,
    SimulatorName,
    foreign_keys,
    load_part,
    refuse_foreign_keys,
)
from skill_marshal_core.tasks.variation import Dynamics as Dynamics
from skill_marshal_core.tasks.variation import Optics

_warn_once = functools.cache(logging.getLogger("skill_marshal.tasks").warning)


def _check_module_name(name: str) -> str:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"'{name}' is no module's name; write it as Python's import takes it, such as my_robots.arm")
    return name


Size = Annotated[PositiveInt, NO_FLAG]
Limit = Annotated[float | None, NO_FLAG]
ModuleName = Annotated[str, pydantic.AfterValidator(_check_module_name)]


class Noise(Document):
    """Gaussian noise on every feature, and the share of actions that are replaced by zeros."""

    observation_sigma: float = Field(0.0, ge=0)
    action_drop: float = Field(0.0, ge=0, le=1)


class Task(ExtendedDocument):
    """A simulated environment, and the terms on which its episodes run and are judged. See `docs/configuration.md`.

    Attributes:
        simulator: It decides which keys a task may have: see `SIMULATORS`.
        runtime: The name of the interpreter that runs a Gymnasium environment, if not this one.
        reseed: Also seed the generators that `reset(seed=...)` does not reach.
        action_min: The least value of each part of an action in Gymnasium, or None where there is no limit.
        action_max: The greatest.
        image_features: The height and width of each image among Gymnasium's observations.
        options: Further keyword arguments of `robosuite.make` or `gymnasium.make`.
        controller: What an action means. A Gymnasium task's follows from its range of actions.
        rate: Control steps a second.
        horizon: The most control steps in an episode.
        success: Whether the success flag counts at the `final` step or at `any` step.
        features: The size of each observation that is no image, by the simulator's name.
        modules: The Python modules that register the user's own environment, robots or controller.
        action_delay: Control steps between choosing an action and its reaching the robot.
        goal: A predicate on noise-free features that stands for the success flag. robosuite's is checked against it.
        cameras: The cameras that a skill may read, by the scene's names. Each adds the feature `<camera>_image`.
        optics: How the light and the cameras' poses differ from those that the skills were made for.
    """

    optional_keys = ("modules", "action_delay", "goal", "cameras", "optics")

    name: Name
    simulator: SimulatorName = "robosuite"
    environment: str
    runtime: str = ""
    reseed: pydantic.StrictBool = False
    action_min: tuple[Limit, ...] = ()
    action_max: tuple[Limit, ...] = ()
    robots: tuple[str, ...] = Field((), min_length=1)
    options: dict[str, pydantic.JsonValue] = Field(default_factory=dict)
    controller: Controller = Field(Controller(), validate_default=True)
    dynamics: Dynamics = Dynamics()
    rate: int = Field(20, ge=1, le=500)
    horizon: int = Field(ge=1, le=100_000)
    success: Literal["final", "any"]
    noise: Noise = Noise()
    action_size: int = Field(ge=1)
    features: dict[str, Size]
    modules: tuple[ModuleName, ...] = ()
    action_delay: int = Field(0, ge=0, le=1000)
    goal: str = ""
    cameras: dict[str, Camera] = Field(default_factory=dict, max_length=MAX_CAMERAS)
    image_features: dict[str, Camera] = Field(default_factory=dict, max_length=MAX_CAMERAS)
    optics: Optics | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_foreign_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            refuse_foreign_keys(data)
        return data

    @pydantic.field_validator("controller")
    @classmethod
    def _settle_controller(cls, controller: Controller, given: pydantic.ValidationInfo) -> Controller:
        if given.data.get("simulator") != "gymnasium":
            return controller
        return environments_own(given.data.get("action_min", ()), given.data.get("action_max", ()))

    @pydantic.model_validator(mode="after")
    def _check_whole(self) -> Task:
        if not (self.features or self.image_features):
            raise ValueError("features: it must have at least 1 item")
        if clash := self.features.keys() & self.images.keys():
            raise ValueError(f"features: '{min(clash)}' is an image, which has no size here")
        if self.optics and not self.cameras:
            raise ValueError("optics: the task has no 'cameras'")
        if self.simulator == "gymnasium":
            refuse_unlisted_code(self.environment, self.options, self.modules)
        elif not self.robots:
            raise ValueError("'robots' is missing; a Gymnasium environment needs 'simulator: gymnasium'")
        if {len(self.action_min), len(self.action_max)} not in ({0}, {self.action_size}):
            raise ValueError(f"action_min and action_max need {self.action_size} values each, as action_size says")
        return self

    @pydantic.model_serializer(mode="wrap")
    def _leave_out_unused(self, dump: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Also leaves out other simulators' keys. A robosuite task is stored as before there were others."""
        absent = {*foreign_keys(self.simulator), *(["simulator"] if self.simulator == "robosuite" else [])}
        used = {key: value for key, value in dump(self).items() if value or key not in self.optional_keys}
        return {key: value for key, value in used.items() if key not in absent}

    @pydantic.model_validator(mode="after")
    def _check_goal(self) -> Task:
        try:
            if self.goal:
                compile_predicate(self.goal, self.layout)
        except ValueError as error:
            raise ValueError(f"goal: {error}") from None
        return self

    @property
    def layout(self) -> Layout:
        return Layout(self.features, self.images)

    @property
    def images(self) -> dict[str, Camera]:
        """The camera behind each image feature. Images are no part of `features` or of the `layout`."""
        return {f"{name}_image": camera for name, camera in self.cameras.items()} | self.image_features

    @property
    def unmeasured(self) -> tuple[str, ...]:
        """The limits, such as `max_force`, that no probe of this task can check."""
        return SIMULATORS[self.simulator].unmeasured

    def changed(self, **changes: Any) -> Task:
        """A validated copy with some keys replaced."""
        return validate(Task, {**self.model_dump(), **changes}, f"task '{self.name}'")

    @property
    def control_terms(self) -> dict[str, Any]:
        """The keys of a contract that say what this task's actions mean."""
        control = self.controller
        terms: dict[str, Any] = {"controller": control.type}
        if self.robots:
            terms |= {"action_scale": control.action_scale, "frame": control.frame}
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
                raise refuse(f"it reads an {unknown('image', name, self.images)}{self._where_images_come_from}")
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
        if any(end is None or abs(end) > 1 for end in (*self.action_min, *self.action_max)) and _is_clipped(ecm):
            clipped = f"ECM {ecm.id[:12]} is clipped to [-1, 1], and the actions of task '{self.name}' go beyond that"
            _warn_once(
                f"{clipped}; import it with this task, and with --rescale-actions if it was trained from -1 to 1"
            )

    @property
    def _where_images_come_from(self) -> str:
        return "; see the task's 'cameras'" if self.robots else ""


def _is_clipped(ecm: Ecm | Summary) -> bool:
    """Whether it gives no action beyond [-1, 1]. Of a summary only the format can tell."""
    if isinstance(ecm, Summary):
        return ecm.contract.format < 3
    return bool(ecm.output_min.min() >= -1 and ecm.output_max.max() <= 1)


FindSizes = Callable[[Task], tuple[int, dict[str, int]]]
"""Gives a task's action size and the size of each feature that it offers, whatever sizes it lists."""

DEFAULT_FIND_SIZES = "skill_marshal_core.sim.stock.survey:survey"
"""The entry point of robosuite's `FindSizes`."""


def load_task(
    reference: object, folder: Path = Path(), find_sizes: FindSizes | None = None, held: bool = False
) -> Task:
    """A task from a shipped name, a YAML path under `folder`, or a mapping.

    A file or mapping with the key `base` starts from that shipped task, and replaces the keys it gives.
    It may hold a controller's configuration from robosuite, or a robomimic dataset's `env_kwargs`.
    Sizes that it leaves out are found by `find_sizes`, or else by building it in its simulator.
    A controller's option that robosuite would drop is refused, and so is a camera in a file that the scene lacks,
    unless a library has `held` the task, as in an edit.
    """
    source, in_file = "task", isinstance(reference, str)
    if isinstance(reference, str):
        if not is_yaml_path(reference):
            return _load_shipped(reference)
        source, reference = str(folder / reference), read_yaml(folder / reference)
    if not isinstance(reference, dict):
        return validate(Task, reference, source)
    if "phases" in reference:
        raise MarshalError(Code.BAD_CONFIG, f"{source} is a composition; this takes a task, which has no 'phases'")
    try:
        refuse_foreign_keys(reference)
        in_gymnasium = reference.get("simulator") == "gymnasium"
        data = with_module_listed(reference) if in_gymnasium else _on_base(with_own_keys(reference))
    except ValueError as error:
        raise MarshalError(Code.BAD_CONFIG, f"{source}: {error}") from None
    sizes = SIMULATORS["gymnasium" if in_gymnasium else "robosuite"].sizes
    if not (data.keys() >= set(sizes) and isinstance(data["features"], dict)):
        data = _with_sizes(data, source, find_sizes)
    task = validate(Task, data, source)
    if not held and (cause := task.controller.unread_option(bool(task.modules))):
        raise MarshalError(Code.BAD_CONFIG, f"{source}: controller.options: {cause}")
    if task.cameras and in_file and not (held or find_sizes) and importlib.util.find_spec("robosuite"):
        load_part("stock.survey:check_cameras")(task)
    if idle := ", ".join(task.controller.idle_keys):
        _warn_once(
            f"{source}: only OSC_POSE reads {idle}; give {task.controller.type} its own under controller.options"
        )
    return task


@functools.cache
def _load_shipped(name: str) -> Task:
    return load_task(str(_shipped_task(name)), held=True)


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

    `features` may be missing, which means all of them, or a list of names. An image among those changes nothing.
    """
    wanted = data.get("features")
    unsized = wanted is None or (isinstance(wanted, list) and all(isinstance(name, str) for name in wanted))
    blanks = {"features": {"none": 1}, "goal": "0 < 1" if data.get("goal") else ""} if unsized else {}
    unranged = {key: value for key, value in data.items() if key not in ("action_min", "action_max")}
    outline = validate(Task, {"action_size": 1, **unranged, **blanks}, source)
    found = _survey(outline, source, find_sizes)
    offered, images = found["features"], [*outline.images, *found.get("image_features", ())]
    for name in wanted or ():
        if name not in offered and name not in images:
            raise MarshalError(Code.BAD_CONFIG, f"{source}: {unknown('feature', name, [*offered, *images])}")
    if unsized:
        wanted = {name: offered[name] for name in (offered if wanted is None else wanted) if name in offered}
    return {**found, **data, "features": wanted}


def _survey(outline: Task, source: str, find_sizes: FindSizes | None) -> dict[str, Any]:
    """The values that the environment gives some of the task's keys."""
    if find_sizes:
        if not outline.robots:
            cause = "must give every size here, as the task.yaml that 'skill-marshal init' writes does"
            raise MarshalError(Code.BAD_CONFIG, f"{source}: a Gymnasium task {cause}")
        return dict(zip(("action_size", "features"), find_sizes(outline), strict=True))
    if outline.robots and importlib.util.find_spec("robosuite") is None:
        raise MarshalError(Code.UNAVAILABLE, f"{source} leaves out sizes, and no simulator is installed to find them")
    return dict(load_part(SIMULATORS[outline.simulator].survey)(outline)._asdict())


def _shipped_task(name: str) -> Path:
    if name not in shipped_names("tasks"):
        raise MarshalError(Code.BAD_CONFIG, unknown("task", name, shipped_names("tasks")))
    return shipped("config", "tasks", f"{name}.yaml")


keep_old_names(__name__)
