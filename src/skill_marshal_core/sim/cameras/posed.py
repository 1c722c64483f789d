"""The cameras of a batch, whose own model has nothing to see. robosuite's full model is given its poses."""

from __future__ import annotations

import mujoco
import numpy as np

from skill_marshal_core.sim.cameras.full_models import Look, full_models
from skill_marshal_core.sim.cameras.painter import paint
from skill_marshal_core.sim.cameras.view import Assets, View
from skill_marshal_core.sim.matched.reference import reference_for
from skill_marshal_core.sim.scene.scene import Scene
from skill_marshal_core.sim.seeding import variant_of
from skill_marshal_core.tasks.spec import Task


class PosedCameras:
    """Renders the episodes of one batched world, for one thread at a time.

    It reads the poses of bodies and not the joints, since robosuite draws from poses that are one substep older.
    """

    def __init__(self, task: Task, scene: Scene) -> None:
        self._task, self._scene, self._models = task, scene, full_models(task)
        self._puppets: dict[Assets, _Puppet] = {}
        self._looks: dict[int, Look] = {}

    def forget(self) -> None:
        """Drops what it keeps about the episodes that it has rendered."""
        self._looks.clear()

    def image(self, name: str, seed: int, xpos: np.ndarray, xquat: np.ndarray) -> np.ndarray:
        """The image feature `name` in the episode of `seed`, with the batch's bodies at these poses."""
        look = self._look(seed)
        with self._models.showing(look):
            if look.assets not in self._puppets:
                self._puppets[look.assets] = _Puppet(look.assets, self._task, self._scene, self._models.options)
            puppet = self._puppets[look.assets]
            puppet.pose(look, xpos, xquat)
            puppet.views[name].take(puppet.data)
        puppet.views[name].alter(self._task.optics, seed)
        return paint(puppet.views[name])

    def _look(self, seed: int) -> Look:
        if seed not in self._looks:
            look = self._models.look(variant_of(seed))
            if self._scene.tables.own_reset:
                look = look._replace(arrays=look.arrays | reference_for(self._task).looks(seed))
            self._looks[seed] = look
        return self._looks[seed]


class _Puppet:
    """Data for a full model, with poses and nothing else, and the views on it."""

    def __init__(self, assets: Assets, task: Task, scene: Scene, options: mujoco.MjvOption) -> None:
        model, batched = assets.model, scene.model
        self._model, self.data = model, mujoco.MjData(model)
        self.views = {f"{name}_image": View(assets, name, each.size, options) for name, each in task.cameras.items()}
        if scene.matched:
            self._from = self._to = np.arange(model.nbody)
        else:
            # A shipped scene has no parked objects, and does not follow a reset that places what cannot move.
            self._from = np.flatnonzero(batched.body_weldid)
            self._to = np.array([model.body(batched.body(body).name).id for body in self._from])

    def pose(self, look: Look, xpos: np.ndarray, xquat: np.ndarray) -> None:
        """Does what MuJoCo's kinematics do once they have the poses of the bodies."""
        model, data = self._model, self.data
        data.xpos[:], data.xquat[:] = look.xpos, look.xquat
        data.xpos[self._to], data.xquat[self._to] = xpos[self._from], xquat[self._from]
        for matrix, quaternion in zip(data.xmat, data.xquat, strict=True):
            mujoco.mju_quat2Mat(matrix, quaternion)
        for frames in (
            (data.xipos, data.ximat, model.body_ipos, model.body_iquat, range(model.nbody), model.body_sameframe),
            (data.geom_xpos, data.geom_xmat, model.geom_pos, model.geom_quat, model.geom_bodyid, model.geom_sameframe),
            (data.site_xpos, data.site_xmat, model.site_pos, model.site_quat, model.site_bodyid, model.site_sameframe),
        ):
            for frame in zip(*frames, strict=True):
                mujoco.mj_local2Global(data, *frame)
        for stage in (mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex, mujoco.mj_tendon):
            stage(model, data)
