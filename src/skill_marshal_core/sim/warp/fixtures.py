"""Places the geoms that are welded to the world. MuJoCo Warp does so only once, and alike in every world."""

# Kernels are in Warp's own language. Warp checks their types when it compiles them, and mypy cannot.
# mypy: ignore-errors

import mujoco_warp as mw
import warp as wp
from mujoco_warp._src.math import mul_quat, rot_vec_quat

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _place_geoms(
    bodies: wp.array[int],
    geom_pos: wp.array2d[wp.vec3],
    geom_quat: wp.array2d[wp.quat],
    xpos: wp.array2d[wp.vec3],
    xquat: wp.array2d[wp.quat],
    geom_xpos: wp.array2d[wp.vec3],
    geom_xquat: wp.array2d[wp.quat],
) -> None:
    world, geom = wp.tid()
    position, quaternion = xpos[world, bodies[geom]], xquat[world, bodies[geom]]
    geom_xpos[world, geom] = position + rot_vec_quat(geom_pos[world % geom_pos.shape[0], geom], quaternion)
    geom_xquat[world, geom] = mul_quat(quaternion, geom_quat[world % geom_quat.shape[0], geom])


def place_geoms(model: mw.Model, data: mw.Data) -> None:
    """Puts every geom where its body is, such as a door's frame where its world's reset put it."""
    inputs = [model.geom_bodyid, model.geom_pos, model.geom_quat, data.xpos, data.xquat]
    wp.launch(_place_geoms, (data.nworld, model.ngeom), inputs, [data.geom_xpos, data.geom_xquat])
