"""A scene's model on the device, with room in each world for its own variant and its own fixtures' poses."""

from __future__ import annotations

import copy

import mujoco
import mujoco_warp as mw
import numpy as np
import torch
import warp as wp

from skill_marshal_core.arrays import constant
from skill_marshal_core.sim.scene.scene import Scene

_BOUNDS = ("geom_aabb", "geom_rbound")
_UNREAD = ("stat.", "bvh_aabb", "dof_M0")
"""MuJoCo Warp has no use for these in our scenes. It reads `bvh_aabb` for signed distance fields only."""


class DeviceModel:
    """Holds MuJoCo Warp's `Model`.

    Attributes:
        host: The MuJoCo model that it was made from.
        model: Its fields that vary have one row for each world.
    """

    def __init__(self, scene: Scene, worlds: int) -> None:
        varying = {name: values for name, values in scene.varying.items() if not name.startswith(_UNREAD)}
        per_world = [name for name in varying if name not in _BOUNDS]
        self._bodies = scene.tables.placement.fixtures
        moved = ("body_pos", "body_quat") if self._bodies else ()
        self.host = copy.copy(scene.model)
        # MuJoCo picks this itself for scenes so small. MuJoCo Warp would go sparse above 32 degrees of freedom and
        # subtract rows from its Hessian, where float32's rounding outweighs a light object's inertia and gives NaN.
        self.host.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        # This refuses a field that cannot differ between worlds.
        self.model = model = mw.put_model(self.host, dict.fromkeys([*per_world, *moved], worlds))
        model.opt.warn_overflow = 0
        model.opt.graph_conditional = False
        # In MuJoCo Warp this flag only gives two boxes their own routine, as they have in MuJoCo. Its general
        # one can take the normal from the other box's face, which tilts the force of a table on a cube.
        model.opt.disableflags |= mw.DisableBit.NATIVECCD
        self._fields, self._poses = [], [wp.to_torch(getattr(model, name)) for name in moved]
        for name in per_world:
            field = wp.to_torch(getattr(model, name))
            self._fields.append((field, torch.tensor(varying[name], dtype=field.dtype, device=field.device)))
        # Bounds only rule pairs out, so those that enclose every variant find the same contacts.
        # Shared bounds also keep the broad phase from being compiled for each number of worlds.
        if "geom_rbound" in varying:
            model.geom_rbound.assign(varying["geom_rbound"].max(axis=0)[None])
        if "geom_aabb" in varying:
            centre, half = np.split(varying["geom_aabb"], 2, axis=2)
            low, high = (centre - half).min(axis=0), (centre + half).max(axis=0)
            model.geom_aabb.assign(np.stack([high + low, high - low], axis=1)[None] / 2)

    def assign(self, variants: torch.Tensor, fixtures: torch.Tensor | None = None) -> None:
        """Gives the first worlds these variants, and these poses (worlds, fixtures, 7) of the scene's fixtures."""
        for field, pool in self._fields:
            torch.index_select(pool, 0, variants, out=field[: len(variants)])
        if fixtures is not None and self._bodies:
            for field, values in zip(self._poses, fixtures.split([3, 4], dim=2), strict=True):
                field[: len(variants), constant(self._bodies, values)] = values
