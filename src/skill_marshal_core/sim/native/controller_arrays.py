"""The controllers of any robot as arrays, for the kernel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Parts(NamedTuple):
    """A robot's controllers as arrays.

    One row for each part whose torques change within a control step. Rows are padded to one width.

    Attributes:
        joints: How many each part has.
        qpos: Each joint's place in `MjData.qpos`; `qvel` and `motors` are alike.
        gear: What a torque is divided by, to give its motor's command.
        inertia: (parts, width, width) Where each entry of the mass matrix lies in `MjData.M`, or -1.
        site: An arm's controlled point, or -1 for a part under joint position control.
        base: The site that an arm's speed is measured from, and its goal too if `in_base`.
        compensated: Whether joint position control allows for inertia and gravity.
        goal: An arm's rotation matrix and then its position, or the joints' positions.
        rest: The joint positions that an arm is pulled toward.
        limits: (motors, 2)
        freedoms: The model's `nv`.
        force_sensors: Where the largest contact force on each robot starts in `sensordata`.
    """

    joints: np.ndarray
    qpos: np.ndarray
    qvel: np.ndarray
    motors: np.ndarray
    gear: np.ndarray
    inertia: np.ndarray
    site: np.ndarray
    base: np.ndarray
    in_base: np.ndarray
    uncoupled: np.ndarray
    compensated: np.ndarray
    goal: np.ndarray
    kp: np.ndarray
    kd: np.ndarray
    rest: np.ndarray
    limits: np.ndarray
    freedoms: int
    force_sensors: np.ndarray = np.zeros(0, np.int64)
