"""Matches the joints of a trimmed model with those of robosuite's own."""

from __future__ import annotations

import mujoco
import numpy as np


def shared_joints(trimmed: mujoco.MjModel, full: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Where each entry of the trimmed model's `qpos`, and of its `qvel`, lies in the full model's."""
    if trimmed.njnt == full.njnt:
        return np.arange(full.nq), np.arange(full.nv)
    data = mujoco.MjData(full)
    data.qpos[:], data.qvel[:] = np.arange(full.nq), np.arange(full.nv)
    joints = [data.joint(trimmed.joint(number).name) for number in range(trimmed.njnt)]
    qpos, qvel = np.concatenate([joint.qpos for joint in joints]), np.concatenate([joint.qvel for joint in joints])
    return qpos.astype(np.int64), qvel.astype(np.int64)
