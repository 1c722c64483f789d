"""Every node's parameters, declared from typed models with their ranges."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from typing import Any, Literal

from pydantic import Field
from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.schema import Document, Model, Name, validate
from skill_marshal_core.text import printable
from skill_marshal_ros import parameter_files


class LibraryParameters(Document):
    """The parameter that names the skill library."""

    library: str = Field("", description="The library's folder; by default $SKILL_MARSHAL_LIBRARY.")


class SchedulerParameters(Document):
    """The parameters of the `scheduler` node."""

    robot_id: Name | Literal[""] = Field("", description="The robot's name in its fleet; by default its namespace.")
    fleet: str = Field("", description="The namespace of the governor's side; by default the scheduler's own.")
    cache: str = Field("", description="The robot's own folder; by default one for each namespace and library.")
    autostart: bool = Field(True, description="Configure and activate with no lifecycle manager.")
    observation_timeout: float = Field(5.0, ge=0.01, le=3600, description="Seconds of silence that abort an episode.")
    policy_timeout: float = Field(1.0, ge=0.01, le=3600, description="Seconds for a policy's action, in real time.")
    start_timeout: float = Field(120.0, ge=0.1, le=3600, description="Seconds to wait for a release and for the reset.")
    boot_wait: float = Field(3.0, ge=0, le=3600, description="Seconds to wait for the server before using the cache.")
    refuse_slow: bool = Field(True, description="Keep the old release if a new policy is too slow for its task's rate.")
    calls: tuple[str, ...] = Field(
        (), description="What a phase may call, each as NAME=package/action/Type or .../srv/..."
    )
    stand_ins: bool = Field(False, description="Run a phase's stand-in where its call is not in `calls`.")
    recordings: str = Field("", description="The folder of recorded episodes; by default `episodes` in the cache.")
    recording_megabytes: float = Field(200.0, ge=0, le=1e7, description="The disk that those may take; 0 for none.")


class SimRobotParameters(Document):
    """The parameters of the `sim_robot` node."""

    loop: str = Field("", description="A composition to ask the scheduler for, again and again.")
    real_time: bool = Field(False, description="Step at the task's rate. Otherwise each command makes one step.")
    first_seed: int = Field(-1, ge=-1, le=2**62, description="Seeds count up from this; -1 draws them at random.")
    joint_damping: float = Field(1.0, ge=0, le=1e4, description="A factor on the arms' joint damping.")
    joint_friction: float = Field(1.0, ge=0, le=1e4, description="A factor on the arms' dry friction.")


class BridgeParameters(Document):
    """The parameters of the `robot_bridge` node."""

    profile: str = Field(description="The robot's profile: a YAML file, or a shipped one's name.")


# One file may serve all nodes under `/**`, so a name is a typo only if no node knows it.
_MODELS = (Settings, LibraryParameters, SchedulerParameters, SimRobotParameters, BridgeParameters)
_KNOWN = [name for model in _MODELS for name in model.model_fields]


def check_given(node: Node, *models: type[Document]) -> None:
    """Checks the command line and the parameter files of a node whose parameters are those of `models`.

    It warns of each value that has no effect, and raises `MarshalError` where ROS would drop a file or misread a value.
    """
    own = {name for model in models for name in model.model_fields}
    for path in parameter_files.named_in(sys.argv[1:]):
        for warning in parameter_files.check(path, node.get_fully_qualified_name(), own, _KNOWN):
            node.get_logger().warning(printable(warning))


def declare(
    node: Node, model: type[Model], writable: Collection[str] = (), changed: Callable[[Model], None] | None = None
) -> Model:
    """Reads and declares a model's parameters. Only the `writable` ones can be set later, which calls `changed`."""
    source = f"parameters of {node.get_name()}"
    given = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    for name in given:
        if name not in _KNOWN and not name.startswith(parameter_files.ROS_OWN):
            raise MarshalError(Code.BAD_PARAMETER, f"{source}: {unknown('parameter', name, _KNOWN)}")
    # ROS reads `[]` as no value, and `null`, which `ros2 param dump` writes for that, as a word.
    empty = {
        k for k, field in model.model_fields.items() if field.default in ("", ()) and given.get(k) in (None, "null")
    }
    own = {name: value for name, value in given.items() if name in model.model_fields and name not in empty}
    values = validate(model, own, source, Code.BAD_PARAMETER)
    for name, value in values.model_dump(mode="json").items():
        descriptor = _describe(model.model_fields[name], read_only=name not in writable)
        node.declare_parameter(name, None if value == [] else value, descriptor, ignore_override=True)

    def merged(parameters: list[Any]) -> Model:
        update = {parameter.name: parameter.value for parameter in parameters if parameter.name in writable}
        return validate(model, {**values.model_dump(), **update}, source, Code.BAD_PARAMETER)

    def on_set(parameters: list[Any]) -> SetParametersResult:
        nonlocal values
        try:
            values = merged(parameters)
        except MarshalError as error:
            return SetParametersResult(successful=False, reason=f"{error.code.name}: {error}")
        if changed:
            changed(values)
        return SetParametersResult(successful=True)

    if writable:
        node.add_on_set_parameters_callback(on_set)
    return values


def _describe(field: FieldInfo, read_only: bool) -> ParameterDescriptor:
    # The model checks types, and takes `50` where a double is due, which ROS would refuse.
    descriptor = ParameterDescriptor(description=field.description or "", read_only=read_only, dynamic_typing=True)
    bounds = {key: getattr(rule, key) for rule in field.metadata for key in ("ge", "le") if hasattr(rule, key)}
    if field.annotation is int:
        descriptor.integer_range = [IntegerRange(from_value=bounds["ge"], to_value=bounds["le"], step=1)]
    elif field.annotation is float:
        low, high = float(bounds["ge"]), float(bounds["le"])
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor
