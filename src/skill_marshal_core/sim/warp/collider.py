"""MuJoCo Warp's collision detection, spared the pairs that `clearance` has proved to be apart."""

# Kernels are in Warp's own language. Warp checks their types when it compiles them, and mypy cannot.
# mypy: ignore-errors

import math

import mujoco
import mujoco_warp as mw
import numpy as np
import warp as wp
from mujoco_warp._src.collision_convex import convex_narrowphase
from mujoco_warp._src.collision_core import CollisionContext
from mujoco_warp._src.collision_driver import _collision_table_pairs

from skill_marshal_core.sim.warp.clearance import CELLS, find_clearances
from skill_marshal_core.sim.warp.device import Branch

wp.set_module_options({"enable_backward": False})

_TURN = 2 * math.pi


@wp.func
def _cell(angle: float, count: int) -> int:
    turns = angle / _TURN
    return wp.clamp(int((turns - wp.floor(turns)) * float(count)), 0, count - 1)


@wp.kernel
def _drop_clear_pairs(
    tables: wp.array2d[int],
    angles: wp.array[wp.vec2i],
    clear: wp.array2d[wp.bool],
    plane: int,
    qpos: wp.array2d[float],
    count: wp.array[int],
    worlds: wp.array[int],
    pairs: wp.array[wp.vec2i],
) -> None:
    candidate = wp.tid()
    if candidate >= count[0]:
        return
    table = tables[pairs[candidate][0], pairs[candidate][1]]
    if table < 0:
        return
    own, first, second = qpos[worlds[candidate]], angles[table][0], angles[table][1]
    cell = _cell(own[first], CELLS * CELLS)
    if second >= 0:
        cell = CELLS * _cell(own[first], CELLS) + _cell(own[second], CELLS)
    if clear[table, cell]:
        # No routine collides two planes.
        pairs[candidate] = wp.vec2i(plane, plane)


class Collider:
    """Finds contacts, and fills `Data.contact` with what `mw.collision` would."""

    def __init__(self, host: mujoco.MjModel, model: mw.Model) -> None:
        self._model, self._branch = model, Branch()
        self._convex, self._primitive = _collision_table_pairs(model)
        planes = np.flatnonzero(host.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)).tolist()
        clearances = find_clearances(host, model.nxn_geom_pair_filtered.numpy()) if planes else []
        self._tables = []
        if not clearances:
            return
        tables = np.full((host.ngeom, host.ngeom), -1)
        for number, clearance in enumerate(clearances):
            tables[clearance.geoms] = tables[clearance.geoms[::-1]] = number
        self._tables = [
            wp.array(tables, int),
            wp.array([(*clearance.angles, -1)[:2] for clearance in clearances], wp.vec2i),
            wp.array(np.array([clearance.clear.ravel() for clearance in clearances]), wp.bool),
            planes[0],
        ]

    def collide(self, data: mw.Data, scratch: CollisionContext) -> None:
        data.ncollision.zero_()
        data.nacon.zero_()
        mw.nxn_broadphase(self._model, data, scratch)
        candidates = [data.qpos, data.ncollision, scratch.collision_worldid]
        if self._tables:
            wp.launch(_drop_clear_pairs, data.naconmax, [*self._tables, *candidates], [scratch.collision_pair])
        with self._branch.fork():
            mw.primitive_narrowphase(self._model, data, scratch, self._primitive)
        convex_narrowphase(self._model, data, scratch, self._convex)
        self._branch.join()
