"""A batch of MuJoCo simulations, stepped by one thread."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from skill_marshal_core.sim.engine import physical, simulator_fault
from skill_marshal_core.sim.native import kernel
from skill_marshal_core.sim.rollout import Frame
from skill_marshal_core.sim.scene.control import control_tables
from skill_marshal_core.sim.scene.reader import FrameReader
from skill_marshal_core.sim.scene.scene import Scene
from skill_marshal_core.sim.scene.store import draw_starts, load_scene
from skill_marshal_core.sim.seeding import VARIANTS, variant_of
from skill_marshal_core.sim.warnings import describe_warnings
from skill_marshal_core.tasks.rules.base import State
from skill_marshal_core.tasks.spec import Task

if TYPE_CHECKING:
    from skill_marshal_core.sim.cameras.posed import PosedCameras

DEFAULT_BATCH = 64
"""Enough episodes that the Python of one control step costs a few percent of its physics."""
_WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


@functools.lru_cache(maxsize=4 * VARIANTS)
def _shared_model(scene: Scene, variant: int) -> mujoco.MjModel:
    """The model of a variant, which all worlds share.

    Where parked objects are left out, its results have the same bits as if they were there.

    A dense Jacobian groups its sums by the number of joints in the scene. For the warm start, see `step2_apart`.
    """
    model = scene.variant(variant)
    if scene.tables.parked_height:
        model = copy.copy(model)
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_WARMSTART
    return model


class NativeWorld:
    """A batch of MuJoCo simulations. Each row has an `MjData` of its own, so no episode can feel another.

    Attributes:
        datas: Each row's simulation. A test or a benchmark may set its state between steps.
        reader: Turns their state into frames.
        state: Their arrays after the last reset or step.
        grips: (n, grips) The grippers' state. A Panda's runs from -1 (open) to 1.
        trace: (n, substeps, motors) The motors' commands in the last control step, if `traced`.
    """

    poll = 1
    batch = DEFAULT_BATCH

    def __init__(self, task: Task, traced: bool = False, scene: Scene | None = None) -> None:
        """Prepares to run `task`, in its own scene unless one is given."""
        self._task, self._traced = task, traced
        self._scene = scene or load_scene(task)
        self._control = control_tables(task, self._scene)
        self.reader = FrameReader(task, self._scene)
        self._model = model = _shared_model(self._scene, 0)
        trees = np.column_stack([model.tree_dofadr, model.tree_dofadr + model.tree_dofnum])
        self._trees = trees if self._scene.tables.parked_height else trees[:0]
        self.datas = [mujoco.MjData(model)]
        self._own_models: list[mujoco.MjModel] = []
        self._cameras: PosedCameras | None = None
        self._shapes = [getattr(self.datas[0], name).shape for name in State._fields]
        self._ends = np.cumsum([np.prod(shape) for shape in self._shapes])

    @property
    def hands(self) -> list[np.ndarray]:
        return self.reader.hands

    def reset(self, seeds: np.ndarray) -> Frame:
        count = len(seeds)
        self.datas += [mujoco.MjData(self._model) for _ in range(count - len(self.datas))]
        datas = self.datas[:count]
        self._seeds = seeds
        if self._cameras:
            self._cameras.forget()
        self._starts, fixtures = draw_starts(self._task, self._scene, seeds)
        self._models = self._models_for(seeds, fixtures)
        self.grips = np.zeros((count, len(self._control.grip_actions)))
        self._addresses = (
            np.array([model._address for model in self._models]),
            np.array([data._address for data in datas]),
            np.array([kernel.field_addresses(data) for data in datas]),
        )
        self._counters = np.array([data.warning.lastinfo.ctypes.data for data in datas])
        self._raw = np.zeros((count, self._ends[-1]))
        self._stale = np.zeros((count, len(datas[0].M)))
        self.trace = np.zeros((count if self._traced else 0, self._control.substeps, self._model.nu))
        for row, (model, data) in enumerate(zip(self._models, datas, strict=True)):
            mujoco.mj_resetData(model, data)
            self._stale[row] = self._first_mass(model, data, self._starts[row])
            data.qpos[:] = self._starts[row]
            mujoco.mj_forward(model, data)
            kernel.gather(self._addresses[2][row], self._ends, self._raw[row])
        parts = zip(np.split(self._raw, self._ends[:-1], axis=1), self._shapes, strict=True)
        self.state = State(*(part.reshape(count, *shape) for part, shape in parts))
        self._check()
        return self.reader.first(self.state)

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        inputs = (self._starts, self.grips, np.clip(actions, -1.0, 1.0), active)
        buffers = (self._ends, self._raw, self._stale, self.trace)
        peaks = kernel.step_batch(self._control, self._trees, *self._addresses, *inputs, *buffers)
        self._stale = self._stale[:0]
        self._check()
        return self.reader.next(self.state)._replace(force=peaks)

    def images(self, name: str, rows: np.ndarray) -> np.ndarray:
        """See `CameraWorld`. They are drawn from `state`, which a snapshot holds. The first loads robosuite."""
        if self._cameras is None:
            from skill_marshal_core.sim.cameras.posed import PosedCameras

            self._cameras = PosedCameras(physical(self._task), self._scene)
        state, images = self.state, np.empty((len(rows), *self._task.images[name].shape), np.uint8)
        for image, row in zip(images, rows, strict=True):
            image[:] = self._cameras.image(name, int(self._seeds[row]), state.xpos[row], state.xquat[row])
        return images

    def save(self, rows: np.ndarray) -> np.ndarray:
        """MuJoCo's state with the solver's warm start, the grippers' targets, and the poses that were read last."""
        physics = np.zeros((len(rows), mujoco.mj_stateSize(self._model, _WHOLE_STATE)))
        for row, state in zip(rows, physics, strict=True):
            mujoco.mj_getState(self._models[row], self.datas[row], state, _WHOLE_STATE)
        return np.hstack([self.grips[rows], self._raw[rows], physics])

    def load(self, saved: np.ndarray, steps: np.ndarray) -> None:
        """See `SavingWorld`."""
        edges = np.cumsum([self.grips.shape[1], self._raw.shape[1]])
        self.grips[:], self._raw[:], physics = np.split(saved, edges, axis=1)
        for model, data, state in zip(self._models, self.datas, physics, strict=False):
            mujoco.mj_setState(model, data, state.copy(), _WHOLE_STATE)
        self._stale = self._stale[:0]
        self.reader.rules.resume(self.state, steps)

    def _models_for(self, seeds: np.ndarray, fixtures: np.ndarray) -> list[mujoco.MjModel]:
        """Each row's model: its variant's, or a copy of its own if a reset moves `fixtures` (n, bodies, 7) in it."""
        if not (bodies := list(self._scene.tables.placement.fixtures)):
            return [_shared_model(self._scene, variant_of(seed)) for seed in seeds]
        self._own_models += [copy.copy(self._model) for _ in range(len(seeds) - len(self._own_models))]
        for model, seed, poses in zip(self._own_models, seeds, fixtures, strict=False):
            self._scene.set_variant(model, variant_of(seed))
            model.body_pos[bodies], model.body_quat[bodies] = poses[:, :3], poses[:, 3:]
        return self._own_models[: len(seeds)]

    def _first_mass(self, model: mujoco.MjModel, data: mujoco.MjData, start: np.ndarray) -> np.ndarray:
        """The mass matrix for an episode's first substep.

        robosuite reads the mass matrix before its reset opens the fingers, and uses that for one substep.
        """
        for first, joints in zip(self._control.first_joint, self._control.joints, strict=True):
            data.qpos[first : first + joints] = start[first : first + joints]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_makeM(model, data)
        return data.M

    def _check(self) -> None:
        row = kernel.first_warned(self._counters, int(mujoco.mjtWarning.mjNWARNING))
        if row >= 0:
            raise simulator_fault(self._seeds[row], describe_warnings(self.datas[row].warning.number))
