"""A task's scene, which is its MuJoCo model and tables as plain data, and the file format that caches it."""

from __future__ import annotations

import copy
import io
from dataclasses import dataclass

import mujoco
import numpy as np
import pydantic

from skill_marshal_core.sim.scene.placement import Placement
from skill_marshal_core.sim.seeding import episode_rng, variant_of

_MODEL_FILE = "scene.mjb"


@dataclass(frozen=True)
class Arm:
    """One arm's place in the model. Its seven joints and seven motors each lie side by side.

    Attributes:
        first_joint: In `qpos` and in `qvel`.
        site: The controlled point.
        base: The rotation of the arm's base in the world, row by row.
        finger_motors: Empty for an arm with no gripper.
        force_sensor: Where the largest contact force on this robot starts in `sensordata`.
    """

    first_joint: int
    first_motor: int
    site: int
    base: tuple[float, ...]
    finger_motors: tuple[int, ...]
    force_sensor: int


@dataclass(frozen=True)
class Tables:
    """Everything about a scene that is not in its MuJoCo model.

    Attributes:
        parked_height: The height of the highest parked object after each control step, in metres.
    """

    arms: tuple[Arm, ...]
    placement: Placement
    parked_height: tuple[float, ...]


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

    def variant(self, number: int) -> mujoco.MjModel:
        """The model of a variant. Treat it as read-only."""
        if not self.varying:
            return self.model
        model = copy.copy(self.model)
        for name, values in self.varying.items():
            owner = model.stat if name.startswith("stat.") else model
            setattr(owner, name.removeprefix("stat."), values[number])
        return model

    def start_states(self, seeds: np.ndarray) -> np.ndarray:
        """Draws the `qpos` (n, nq) that each seed's episode starts from."""
        return np.array([self.tables.placement.draw(episode_rng(seed), variant_of(seed)) for seed in seeds])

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
