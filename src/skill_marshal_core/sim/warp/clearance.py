"""Proves ahead of time at which joint angles two links of an arm cannot touch.

Some links sit so close that their bounding boxes always overlap, and showing anew in every substep
that the meshes are apart is most of the work of collision detection. Their distance depends on one
or two hinges only. Turning a hinge by an angle moves no point further than that angle times its
distance from the axis, so one measured distance clears a whole box of angles around it.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import mujoco
import numpy as np

CELLS = 128
"""Cells in a full turn of each of two hinges. A lone hinge has the square of this."""
_SLACK = 1e-4
"""Metres, far above the error of a measured distance and of an angle in float32."""


class Clearance(NamedTuple):
    """The joint angles at which one pair of geoms is certain to be apart.

    Attributes:
        angles: The position in `qpos` of each hinge between them.
        clear: A flag for each cell of angles from 0 to 2 pi, with an axis for each hinge.
    """

    geoms: tuple[int, int]
    angles: tuple[int, ...]
    clear: np.ndarray


def find_clearances(model: mujoco.MjModel, pairs: np.ndarray) -> list[Clearance]:
    """Finds a clearance for each of the `pairs` (n, 2) of meshes with only one or two hinges between them."""
    data, found = mujoco.MjData(model), []
    for pair in pairs[(model.geom_type[pairs] == mujoco.mjtGeom.mjGEOM_MESH).all(axis=1)].tolist():
        near, far = sorted(pair, key=lambda geom: len(_joints_above(model, geom)))
        shared, chain = _joints_above(model, near), _joints_above(model, far)
        hinges = sorted(chain - shared)
        if shared < chain and len(hinges) <= 2 and (model.jnt_type[hinges] == mujoco.mjtJoint.mjJNT_HINGE).all():
            angles = tuple(model.jnt_qposadr[hinges].tolist())
            found.append(Clearance((near, far), angles, _survey(model, data, near, far, hinges)))
    return found


def _joints_above(model: mujoco.MjModel, geom: int) -> set[int]:
    joints: set[int] = set()
    body = model.geom_bodyid[geom]
    while body:
        joints.update(range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]))
        body = model.body_parentid[body]
    return joints


def _survey(model: mujoco.MjModel, data: mujoco.MjData, near: int, far: int, hinges: list[int]) -> np.ndarray:
    """Halves each box of cells until it is cleared, or the distance at its middle is too small to clear one cell."""
    count = CELLS ** (2 // len(hinges))
    clear, cell = np.zeros((count,) * len(hinges), bool), 2 * math.pi / count
    needed = _SLACK + (model.geom_margin + model.geom_gap)[[near, far]].sum()
    boxes = [((0,) * len(hinges), count)]
    while boxes:
        corner, side = boxes.pop()
        data.qpos[model.jnt_qposadr[hinges]] = [(start + side / 2) * cell for start in corner]
        mujoco.mj_kinematics(model, data)
        offsets = data.geom_xpos[far] - data.xanchor[hinges]
        across = offsets - data.xaxis[hinges] * (offsets * data.xaxis[hinges]).sum(axis=1, keepdims=True)
        drift = (np.sqrt((across**2).sum(axis=1)) + model.geom_rbound[far]).sum() * cell / 2
        room = mujoco.mj_geomDistance(model, data, near, far, 10.0, None) - needed
        if room > drift * side:
            clear[tuple(slice(start, start + side) for start in corner)] = True
        elif side > 1 and (room > drift or side > count // 8):
            halves = [(start, start + side // 2) for start in corner]
            boxes += [(inner, side // 2) for inner in itertools.product(*halves)]
    return clear
