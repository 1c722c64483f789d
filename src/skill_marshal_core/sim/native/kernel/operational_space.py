"""robosuite's operational-space control law.

With J the hand's Jacobian, M the arm's mass matrix and W = J M^-1 J^T, the torques are

    tau = J^T (f - W^-1 J u) + M u + bias

where f is the position and the orientation PD term, each divided by its own 3x3 block of W, and u
pulls the joints toward their start pose.
"""

from __future__ import annotations

import numpy as np

from skill_marshal_core.sim.native.kernel.algebra import divide, factor, forward_substitute
from skill_marshal_core.sim.native.kernel.jit import compiled, inlined
from skill_marshal_core.sim.native.kernel.memory import (
    SITE_XMAT,
    SITE_XPOS,
    view,
)


@inlined
def pose_error(goal: np.ndarray, fields: np.ndarray, site: int, i: int) -> float:
    """Entry `i` of the way from a site to `goal` (4, 3): three of position, then three of rotation."""
    position, rotation = view(fields[SITE_XPOS]), view(fields[SITE_XMAT])
    if i < 3:
        error = goal[3, i] - position[3 * site + i]
    else:
        b, c, error = (i + 1) % 3, (i + 2) % 3, 0.0
        for k in range(3):
            error += 0.5 * (rotation[9 * site + 3 * b + k] * goal[c, k] - rotation[9 * site + 3 * c + k] * goal[b, k])
    return error


@compiled
def in_world(local: np.ndarray, fields: np.ndarray, site: int) -> np.ndarray:
    """A goal (4, 3) in the world's frame, given in that of `site`."""
    origin, frame = view(fields[SITE_XPOS])[3 * site :], view(fields[SITE_XMAT])[9 * site :]
    goal = np.zeros((4, 3))
    for i in range(3):
        goal[3, i] = origin[i]
        for k in range(3):
            goal[3, i] += frame[3 * i + k] * local[3, k]
            for j in range(3):
                goal[i, j] += frame[3 * i + k] * local[k, j]
    return goal


@compiled
def in_site(goal: np.ndarray, fields: np.ndarray, site: int) -> np.ndarray:
    """The inverse of `in_world`."""
    origin, frame = view(fields[SITE_XPOS])[3 * site :], view(fields[SITE_XMAT])[9 * site :]
    local = np.zeros((4, 3))
    for i in range(3):
        for k in range(3):
            local[3, i] += frame[3 * k + i] * (goal[3, k] - origin[k])
            for j in range(3):
                local[i, j] += frame[3 * k + i] * goal[k, j]
    return local


@inlined
def operational_space(work: np.ndarray, joints: int, uncoupled: bool) -> None:
    """Adds the controller's torques to `work[5, 3]`.

    Args:
        work: M in `work[0]`, J in `work[2]`, u in `work[5, 0]` and the PD terms in `work[5, 1]`. The rest is scratch.
        uncoupled: Whether the PD terms are divided by two blocks of W, or by all of it.
    """
    mass, lower, jacobian, whitened, mobility = work[0], work[1], work[2], work[3], work[4]
    pull, wrench, leak, torques = work[5, 0], work[5, 1], work[5, 2], work[5, 3]
    factor(mass, 0, joints, lower)
    for i in range(6):
        leak[i] = 0.0
        for k in range(joints):
            whitened[i, k] = jacobian[i, k]
            leak[i] += jacobian[i, k] * pull[k]
        forward_substitute(lower, whitened[i], 0, joints)
        for j in range(i + 1):
            total = 0.0
            for k in range(joints):
                total += whitened[i, k] * whitened[j, k]
            mobility[i, j] = mobility[j, i] = total

    divide(mobility, leak, 0, 6, lower)
    if uncoupled:
        divide(mobility, wrench, 0, 3, lower)
        divide(mobility, wrench, 3, 3, lower)
    else:
        divide(mobility, wrench, 0, 6, lower)
    for j in range(joints):
        torque = torques[j]
        for i in range(6):
            torque += jacobian[i, j] * (wrench[i] - leak[i])
        for k in range(joints):
            torque += mass[j, k] * pull[k]
        torques[j] = torque
