"""What one camera has before it at one moment, kept so that it can be drawn later or never."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import mujoco
import numpy as np

from skill_marshal_core.tasks.variation import Optics, draw

_UPLOADED = ("mesh_vert", "mesh_normal", "mesh_texcoord", "mesh_face", "tex_", "mat_tex", "hfield_", "skin_")
_SPARE_GEOMS = 200


class Assets:
    """The part of a model that OpenGL holds: meshes, textures and the like. Models often share it."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model

    @functools.cached_property
    def key(self) -> bytes:
        """Equal for two models that can be drawn from one upload."""
        model, found = self.model, hashlib.sha256()
        planes = model.geom_size[model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)]
        for name in dir(model):
            if name.startswith(_UPLOADED) and isinstance(array := getattr(model, name), np.ndarray):
                found.update(array.data)
        # Shadows and endless planes are sized by the whole scene.
        extent = model.stat.extent if model.light_castshadow.any() or not planes[:, :2].all() else 0
        found.update(f"{planes.tolist()}{extent}{model.vis.quality}{model.vis.map}".encode())
        return found.digest()


class View:
    """One camera of a model, with the scene that it last took in.

    Attributes:
        size: The height and the width, in pixels.
    """

    def __init__(self, assets: Assets, camera: str, size: tuple[int, int], options: mujoco.MjvOption) -> None:
        """Prepares for the camera named `camera`, or for MuJoCo's free one if the model has none of that name."""
        model = assets.model
        self.assets, self.size, self._options = assets, size, options
        self.scene = mujoco.MjvScene(model, model.ngeom + model.nsite + 2 * model.nwrap + _SPARE_GEOMS)
        self._camera, self._is_altered = mujoco.MjvCamera(), False
        self._camera.fixedcamid = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, camera)
        if self._camera.fixedcamid < 0:
            mujoco.mjv_defaultFreeCamera(model, self._camera)
        else:
            self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED

    def aim(self, point: np.ndarray, distance: float) -> None:
        """Has the free camera look at `point`, from the front, a little to the side and above."""
        camera = self._camera
        camera.lookat[:], camera.distance, camera.azimuth, camera.elevation = point, distance, 155, -25

    def take(self, data: mujoco.MjData) -> None:
        """Takes in the poses of `data`, and the model's sizes, colours and lights as they are now."""
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self.assets.model, data, self._options, None, self._camera, everything, self.scene)
        self._is_altered = False

    def alter(self, optics: Optics | None, seed: int) -> None:
        """Gives what it last took in the light and the camera's pose of `optics`, as `seed` draws them."""
        if optics is None or self._is_altered:
            return
        from scipy.spatial.transform import Rotation

        rng, self._is_altered = np.random.default_rng([seed, 0, 3]), True
        light, *pose = (draw(each, rng) for each in (optics.light, *optics.camera_offset, *optics.camera_turn))
        forward, up = self.scene.camera[0].forward, self.scene.camera[0].up
        axes = np.array([np.cross(forward, up), up, forward], float)
        shift, turn = pose[:3] @ axes, Rotation.from_rotvec(pose[3:] @ axes, degrees=True)
        for eye in self.scene.camera:
            eye.pos, eye.forward, eye.up = eye.pos + shift, turn.apply(eye.forward), turn.apply(eye.up)
        for lamp in self.scene.lights[: self.scene.nlight]:
            lamp.ambient, lamp.diffuse, lamp.specular = (
                light * lamp.ambient,
                light * lamp.diffuse,
                light * lamp.specular,
            )
            if lamp.headlight:
                lamp.pos, lamp.dir = lamp.pos + shift, turn.apply(lamp.dir)


def options_of(env: Any) -> mujoco.MjvOption:
    """What a robosuite environment shows in its own images."""
    options = mujoco.MjvOption()
    options.geomgroup[:2] = env.render_collision_mesh, env.render_visual_mesh
    return options
