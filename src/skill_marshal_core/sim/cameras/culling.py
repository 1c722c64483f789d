"""Takes out of a scene the geoms that cannot colour any pixel, which saves most of a software renderer's time.

A geom goes if blind spots cover it, and also its image in the mirror. The mirror is the one geom that MuJoCo lets
reflect, which in robosuite is the floor.
"""

from __future__ import annotations

import mujoco
import numpy as np

from skill_marshal_core.sim.cameras.blind_spots import MARGIN_METRES, Frustum, fills_picture, half_spaces
from skill_marshal_core.sim.cameras.sight import in_sight
from skill_marshal_core.sim.cameras.view import View

_NONE, _PLANE, _SPHERE, _CAPSULE, _BOX, _MESH = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{kind}")) for kind in ("NONE", "PLANE", "SPHERE", "CAPSULE", "BOX", "MESH")
)
_REFLECTION, _SKY = int(mujoco.mjtRndFlag.mjRND_REFLECTION), int(mujoco.mjtRndFlag.mjRND_SKYBOX)
_OPAQUE = 0.995
"""The least alpha that MuJoCo draws without blending."""


def cull(view: View) -> None:
    """Blanks the geoms of `view.scene` that are out of sight, and turns off its reflection and its sky if those are."""
    scene, model = view.scene, view.assets.model
    scene.flags[_REFLECTION] = scene.flags[_SKY] = True
    # What is out of sight may still cast a shadow.
    if scene.camera[0].orthographic or any(light.castshadow for light in scene.lights[: scene.nlight]):
        return
    frustum, geoms = Frustum(scene, view.size), scene.geoms[: scene.ngeom]
    kinds, assets, reflectance = np.array([(geom.type, geom.dataid, geom.reflectance) for geom in geoms]).T
    centres, axes, sizes, colours = (
        np.array([getattr(geom, name) for geom in geoms]).astype(float) for name in ("pos", "mat", "size", "rgba")
    )
    centres -= frustum.eye
    sizes[:, 2] += (kinds == _CAPSULE) * sizes[:, 0]
    # A scene numbers each mesh twice, the second time for its convex hull.
    meshes = np.where((kinds == _MESH) & (assets % 2 == 0), assets // 2, -1).astype(np.int64)
    triangles = (model.mesh_vert, model.mesh_vertadr, model.mesh_face, model.mesh_faceadr, model.mesh_facenum)
    # MuJoCo numbers the kinds whose size bounds them from the sphere to the mesh.
    unbounded, drawn = (kinds < _SPHERE) | (kinds > _MESH), (colours[:, 3] > 0) & (kinds != _NONE)

    opaque, from_above = colours[:, 3] >= _OPAQUE, (centres * axes[:, :, 2]).sum(axis=1) <= 0
    solid = opaque & (kinds == _BOX)
    mirrors = np.flatnonzero((reflectance > 0) & (solid | opaque & from_above & (kinds == _PLANE)))[:1]
    solid[mirrors] = False
    behind, faces = frustum.behind(centres[solid], axes[solid], sizes[solid])
    scene.flags[_SKY] = not fills_picture(behind).any()
    spots = np.concatenate([frustum.outside, behind])
    seen = drawn & (unbounded | in_sight(spots, centres, axes, sizes, meshes, *triangles))
    for mirror in mirrors:
        normal = axes[mirror, :, 2]
        height = centres[mirror] @ normal + (sizes[mirror, 2] if kinds[mirror] == _BOX else 0)
        # The mirror is drawn over what it reflects, so only a face on this side of it hides that.
        in_front = (faces @ normal).min(axis=1) > height + MARGIN_METRES
        this_side = half_spaces(np.array([[*normal, -height - MARGIN_METRES]]))
        spots, flip = (
            np.concatenate([frustum.outside, behind[in_front], this_side]),
            np.eye(3) - 2 * np.outer(normal, normal),
        )
        poses = (centres @ flip + 2 * height * normal, flip @ axes)
        mirrored = drawn & (unbounded | in_sight(spots, *poses, sizes, meshes, *triangles))
        mirrored[mirror] = False
        scene.flags[_REFLECTION] = mirrored.any()
        seen |= mirrored
        # Without it, another geom would become the mirror.
        seen[mirror] = True
    for number in np.flatnonzero(~seen).tolist():
        geoms[number].type = _NONE
