"""Steps the first worlds of a `Storage`, under CUDA graphs where there is a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable

import mujoco_warp as mw
import warp as wp
from mujoco_warp._src.forward import needs_eq_com_vel
from mujoco_warp._src.smooth import tendon_armature

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.scene.control import control_tables
from skill_marshal_core.sim.scene.scene import Scene
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.warp.buffers import Buffers
from skill_marshal_core.sim.warp.collider import Collider
from skill_marshal_core.sim.warp.controller import Controller
from skill_marshal_core.sim.warp.device import Branch
from skill_marshal_core.sim.warp.faults import flag_blow_ups, flag_full_buffers
from skill_marshal_core.sim.warp.fixtures import place_geoms
from skill_marshal_core.sim.warp.force import PeakForce
from skill_marshal_core.sim.warp.model import DeviceModel
from skill_marshal_core.sim.warp.storage import Storage
from skill_marshal_core.tasks.spec import Task

MOST_WORLDS = 16_384
"""Enough to fill a large card. Capping it keeps memory flat however many episodes a probe has."""
_MOST_WORLDS_ON_CPU = 64
_FEWEST_WORLDS = 128
"""Fewer worlds take a GPU just as long."""
_MEMORY_SHARE = 0.5


class Simulator:
    """Owns the device's memory and graphs for one task. Make and use it inside `on_device`.

    Attributes:
        capacity: The most worlds that it steps at once.
        data: The state of all of them.
        force: Their peak contact forces in the last control step.
    """

    def __init__(self, task: Task, buffers: Buffers, limit: int = MOST_WORLDS) -> None:
        scene = load_scene(task)
        control = control_tables(task, scene)
        self._device = wp.get_device()
        self.capacity = _worlds_that_fit(scene, buffers, limit)
        self.variants = DeviceModel(scene, self.capacity)
        self.controller = Controller(control, self.capacity, scene.model.nq, task.action_size)
        self.force = PeakForce(scene.model, control.root, self.capacity)
        self._model = self.variants.model
        self._model.opt.contact_sensor_maxmatch = buffers.matches
        self._storage = Storage(self.variants, buffers, self.capacity)
        self.data = self._storage.data
        self._substeps, self._matched = control.substeps, scene.matched
        self._collider, self._branch = Collider(scene.model, self._model), Branch()
        self._views: dict[int, mw.Data] = {}
        self._graphs: dict[tuple[str, int], wp.Graph] = {}

    def round_up(self, worlds: int) -> int:
        """The number of worlds to step for `worlds` live ones. Each number needs a graph, so a GPU has few."""
        if not self._device.is_cuda:
            return worlds
        stride = max(_FEWEST_WORLDS, 1 << max(worlds.bit_length() - 3, 0))
        return min(-(-worlds // stride) * stride, self.capacity)

    def forward(self, worlds: int) -> None:
        """Does MuJoCo's `mj_forward`, with the motors off."""
        data = self._view(worlds)
        data.ctrl.zero_()
        self._pose(data)
        self._accelerate(data, lambda _: None)
        self._sense(data)

    def step(self, worlds: int) -> None:
        """Takes one control step. Sensors read contacts and their forces, which integration leaves as they were."""
        self._replay(self._aim, worlds, 1)
        self._replay(self._substep, worlds, self._substeps)
        self._replay(self._sense, worlds, 1)

    def rehearse(self, worlds: int) -> None:
        """Launches each kernel of a control step, without a graph."""
        for stage in (self._aim, self._substep, self._sense):
            stage(self._view(worlds))

    def _pose(self, data: mw.Data) -> None:
        mw.kinematics(self._model, data)
        if self._matched:
            place_geoms(self._model, data)

    def _aim(self, data: mw.Data) -> None:
        self._pose(data)
        self.controller.set_goals(data)
        self.force.peaks.zero_()

    def _substep(self, data: mw.Data) -> None:
        self._accelerate(data, self.controller.set_torques)
        with self._branch.fork():
            self.force.read(data)
        mw.euler(self._model, data)
        self._branch.join()

    def _sense(self, data: mw.Data) -> None:
        for stage in (mw.sensor_pos, mw.sensor_vel, mw.sensor_acc):
            stage(self._model, data)

    def _accelerate(self, data: mw.Data, control: Callable[[mw.Data], None]) -> None:
        """The stages of `mw.forward` that our scenes have. Smooth forces and contacts are found side by side."""
        model, joined = self._model, needs_eq_com_vel(self._model)
        mw.kinematics(model, data)
        mw.com_pos(model, data)
        if model.ntendon:
            mw.tendon(model, data)
        if joined:
            # Constraints that join two bodies read their velocities.
            mw.com_vel(model, data)
        with self._branch.fork():
            mw.crb(model, data)
            if model.ntendon:
                tendon_armature(model, data)
            mw.transmission(model, data)
            mw.fwd_velocity(model, data, skip_com_vel=joined)
            control(data)
            mw.fwd_actuation(model, data)
            mw.fwd_acceleration(model, data, factorize=True)
            flag_blow_ups(data)
        self._collider.collide(data, self._storage.scratch)
        mw.make_constraint(model, data)
        flag_full_buffers(data)
        self._branch.join()
        mw.solve(model, data)

    def _view(self, worlds: int) -> mw.Data:
        if worlds not in self._views:
            self._views[worlds] = self._storage.view(worlds)
        return self._views[worlds]

    def _replay(self, stage: Callable[[mw.Data], None], worlds: int, times: int) -> None:
        run = functools.partial(stage, self._view(worlds))
        if self._device.is_cuda:
            key = stage.__name__, worlds
            if key not in self._graphs:
                with wp.ScopedCapture(force_module_load=False) as capture:
                    run()
                self._graphs[key] = capture.graph
            run = functools.partial(wp.capture_launch, self._graphs[key])
        for _ in range(times):
            run()


def _worlds_that_fit(scene: Scene, buffers: Buffers, limit: int) -> int:
    """The number of worlds that fit in a share of the card's free memory, scaled up from a small allocation."""
    device = wp.get_device()
    if not device.is_cuda:
        return min(limit, _MOST_WORLDS_ON_CPU)
    size = Storage(DeviceModel(scene, 1), buffers, _FEWEST_WORLDS).size
    wp.synchronize_device()
    blocks = int(_MEMORY_SHARE * device.free_memory / size)
    if blocks == 0:
        free, needed = device.free_memory >> 20, int(size / _MEMORY_SHARE) >> 20
        raise MarshalError(Code.PROBE_FAILED, f"the {device.name} has {free} MiB free, and warp needs {needed} MiB")
    return min(limit, blocks * _FEWEST_WORLDS)
