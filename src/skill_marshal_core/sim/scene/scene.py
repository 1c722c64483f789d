"""A task's scene, which is its MuJoCo model and tables as plain data, and the file format that caches it."""

from __future__ import annotations

import copy
import io
from dataclasses import dataclass, field, replace
from typing import Any

import mujoco
import numpy as np
import pydantic

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.scene.placement import Placement
from skill_marshal_core.sim.seeding import episode_rng, variant_of
from skill_marshal_core.tasks.rules.sources import Sources

_MODEL_FILE = "scene.mjb"


class UnbatchableError(MarshalError):
    """A task has no scene. The message is one clause on what stands in the way."""

    def __init__(self, obstacle: str) -> None:
        super().__init__(Code.PROBE_FAILED, obstacle)
        self.args = (obstacle,)


@dataclass(frozen=True)
class Gripper:
    """How a gripper turns its actions into its motors' targets, which run from -1 to 1 over each motor's range.

    Each action drives a grip, which is clipped to the same range:

        grip = keeps * grip + speed * (sign(action) if signed else action)
        target[motor] = gains[motor] * grip[inputs[motor]] + biases[motor]
    """

    first_action: int
    actions: int
    speed: float
    keeps: bool
    signed: bool
    inputs: tuple[int, ...]
    gains: tuple[float, ...]
    biases: tuple[float, ...]


@dataclass(frozen=True)
class Arm:
    """One arm's place in the model. Its joints lie side by side, and so do its motors.

    Attributes:
        first_joint: In `qpos` and in `qvel`.
        site: The controlled point.
        base: The rotation of the arm's base in the world, row by row.
        finger_motors: Empty for an arm with no gripper.
        force_sensor: Where the largest contact force on this robot starts in `sensordata`.
        joints: How many it has.
        mount: The site that robosuite takes for the arm's base, if the arm's own first joints move it, as the IIWA's
            and the xArm's do. It then stands in for `base`. Otherwise -1.
        mount_joints: How many joints move it.
    """

    first_joint: int
    first_motor: int
    site: int
    base: tuple[float, ...]
    finger_motors: tuple[int, ...]
    force_sensor: int
    joints: int = 7
    first_action: int = 0
    gripper: Gripper | None = None
    mount: int = -1
    mount_joints: int = 0


@dataclass(frozen=True)
class Gains:
    """The settings of every arm's operational-space controller.

    Attributes:
        position_scale: The metres that an action of 1 asks for.
        rotation_scale: The same in radians, or 0 if actions have no turn.
        in_base: Actions are in the frame of the arm's base, not the world's.
        uncoupled: Position and orientation are controlled apart.
    """

    position_scale: float
    rotation_scale: float
    kp: float
    kd: float
    in_base: bool
    uncoupled: bool


@dataclass(frozen=True)
class Tables:
    """Everything about a scene that is not in its MuJoCo model.

    Attributes:
        parked_height: The height of the highest parked object after each control step, in metres.
        gains: Those of a matched task. A shipped scene serves any, which the task then gives.
        sources: For a matched task, those of every feature of its environment that has any.
        own_reset: The environment's reset does what `placement` cannot say, so robosuite draws each start.
    """

    arms: tuple[Arm, ...]
    placement: Placement
    parked_height: tuple[float, ...]
    gains: Gains | None = None
    sources: Sources = field(default_factory=dict)
    own_reset: bool = False


@dataclass(frozen=True, eq=False)
class Scene:
    """robosuite's model, without visuals and parked objects, and with contact sensors.

    Attributes:
        model: Variant 0.
        varying: The model's fields that differ between variants, each (variants, ...). A name
            that starts with `stat.` is a field of `MjModel.stat`.
    """

    model: mujoco.MjModel
    varying: dict[str, np.ndarray]
    tables: Tables

    @property
    def matched(self) -> bool:
        """Whether its features come from their sources, and not from a shipped task's rules."""
        return self.tables.gains is not None

    def variant(self, number: int) -> mujoco.MjModel:
        """The model of a variant. Treat it as read-only."""
        if not self.varying:
            return self.model
        model = copy.copy(self.model)
        self.set_variant(model, number)
        return model

    def set_variant(self, model: mujoco.MjModel, number: int) -> None:
        """Turns a copy of `self.model` into a variant."""
        for name, values in self.varying.items():
            owner = model.stat if name.startswith("stat.") else model
            setattr(owner, name.removeprefix("stat."), values[number])

    def draw(self, seeds: np.ndarray) -> np.ndarray:
        """What the placement draws for each seed, as rows."""
        return np.array([self.tables.placement.draw(episode_rng(seed), variant_of(seed)) for seed in seeds])

    def start_states(self, seeds: np.ndarray) -> np.ndarray:
        """The `qpos` (n, nq) among what `draw` gives."""
        return self.draw(seeds)[:, : self.model.nq]

    def changed(self, **tables: Any) -> Scene:
        """A copy with some of its tables replaced."""
        return replace(self, tables=replace(self.tables, **tables))

    def to_bytes(self) -> bytes:
        model = np.zeros(mujoco.mj_sizeModel(self.model), np.uint8)
        mujoco.mj_saveModel(self.model, None, model)
        tables = np.frombuffer(pydantic.TypeAdapter(Tables).dump_json(self.tables), np.uint8)
        stream = io.BytesIO()
        varying = {name: _against_first(values.copy()) for name, values in self.varying.items()}
        np.savez_compressed(stream, model=model, tables=tables, **varying)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Scene:
        with np.load(io.BytesIO(content)) as archive:
            arrays = dict(archive)
        model = mujoco.MjModel.from_binary_path(_MODEL_FILE, {_MODEL_FILE: arrays.pop("model").tobytes()})
        tables = pydantic.TypeAdapter(Tables).validate_json(arrays.pop("tables").tobytes())
        return cls(model, {name: _against_first(values) for name, values in arrays.items()}, tables)


def _against_first(values: np.ndarray) -> np.ndarray:
    """XORs each later variant with the first, in place. That leaves mostly zeros to compress, and undoes itself."""
    bits = values.reshape(len(values), -1).view(np.uint8)
    bits[1:] ^= bits[0]
    return values
