"""Keeps each world's largest contact force on a robot over the substeps of a control step."""

# Kernels are in Warp's own language. Warp checks their types when it compiles them, and mypy cannot.
# mypy: ignore-errors

import mujoco
import mujoco_warp as mw
import numpy as np
import warp as wp
from mujoco_warp._src.support import contact_force_fn
from mujoco_warp._src.types import vec5

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _raise_peaks(
    on_robot: wp.array[wp.bool],
    cone: int,
    geoms: wp.array[wp.vec2i],
    worlds: wp.array[int],
    frames: wp.array[wp.mat33],
    friction: wp.array[vec5],
    dims: wp.array[int],
    rows: wp.array2d[int],
    adhesion: wp.array[float],
    forces: wp.array2d[float],
    count: wp.array[int],
    peaks: wp.array[float],
) -> None:
    contact = wp.tid()
    if contact >= count[0]:
        return
    if on_robot[geoms[contact][0]] or on_robot[geoms[contact][1]]:
        world = worlds[contact]
        wrench = contact_force_fn(cone, frames, friction, dims, rows, adhesion, forces, count, world, contact, False)
        wp.atomic_max(peaks, world, wp.length(wp.spatial_top(wrench)))


class PeakForce:
    """Tracks each world's peak contact force, with one kernel where MuJoCo Warp's sensors would take many.

    Attributes:
        peaks: (worlds,) In newtons. Zero it to start a control step.
    """

    def __init__(self, host: mujoco.MjModel, roots: np.ndarray, worlds: int) -> None:
        """Prepares to track the robots whose topmost bodies are `roots`."""
        self._on_robot = wp.array(np.isin(host.body_rootid[host.geom_bodyid], roots), wp.bool)
        self._cone = int(host.opt.cone)
        self.peaks = wp.zeros(worlds)

    def read(self, data: mw.Data) -> None:
        """Raises `peaks` to the forces that the solver has just found."""
        found = data.contact
        contacts = [found.geom, found.worldid, found.frame, found.friction, found.dim, found.efc_address]
        inputs = [self._on_robot, self._cone, *contacts, found.adhesion, data.efc.force, data.nacon]
        wp.launch(_raise_peaks, data.naconmax, inputs, [self.peaks])
