"""Small dense solves, in place, and robosuite's rotation matrix."""

from __future__ import annotations

import math

import numpy as np

from skill_marshal_core.sim.native.kernel.jit import compiled, inlined

_SINGULAR = 1e-12


@inlined
def factor(matrix: np.ndarray, first: int, size: int, lower: np.ndarray) -> bool:
    """Factors a diagonal block by Cholesky, with the diagonal stored inverted. Returns False if it is singular."""
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[first + i, first + j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if i != j:
                lower[i, j] = rest * lower[j, j]
            elif rest > _SINGULAR * matrix[first + i, first + i]:
                lower[i, i] = 1 / math.sqrt(rest)
            else:
                return False
    return True


@inlined
def forward_substitute(lower: np.ndarray, x: np.ndarray, first: int, size: int) -> None:
    for i in range(size):
        rest = x[first + i]
        for k in range(i):
            rest -= lower[i, k] * x[first + k]
        x[first + i] = rest * lower[i, i]


@compiled
def _divide_singular(matrix: np.ndarray, x: np.ndarray, first: int, size: int) -> None:
    block = matrix[first : first + size, first : first + size].copy()
    if np.isfinite(block).all():
        x[first : first + size] = np.linalg.pinv(block) @ x[first : first + size].copy()


@inlined
def divide(matrix: np.ndarray, x: np.ndarray, first: int, size: int, lower: np.ndarray) -> None:
    """Applies the inverse of a diagonal block to the same part of `x`; robosuite's `pinv` if singular."""
    if not factor(matrix, first, size, lower):
        _divide_singular(matrix, x, first, size)
        return
    forward_substitute(lower, x, first, size)
    for i in range(size - 1, -1, -1):
        rest = x[first + i]
        for k in range(i + 1, size):
            rest -= lower[k, i] * x[first + k]
        x[first + i] = rest * lower[i, i]


@compiled
def rotation_matrix(turn: np.ndarray) -> np.ndarray:
    """The matrix of a rotation vector, rounded as robosuite rounds it: by way of a float32 quaternion.

    That changes it by 1e-8 only, but a grasp on a mesh can magnify as much to a millimetre in one step.
    """
    angle = math.sqrt(turn[0] ** 2 + turn[1] ** 2 + turn[2] ** 2)
    q = np.zeros(4, np.float32)
    q[0] = math.cos(angle / 2)
    if angle > 0:
        for i in range(3):
            q[1 + i] = turn[i] / angle * math.sin(angle / 2)
    scale = math.sqrt(2.0 / np.dot(q, q))
    for i in range(4):
        q[i] *= scale
    w, v, matrix = q[0], q[1:], np.empty((3, 3))
    for i in range(3):
        b, c = (i + 1) % 3, (i + 2) % 3
        matrix[i, i] = 1.0 - v[b] * v[b] - v[c] * v[c]
        matrix[b, c], matrix[c, b] = v[b] * v[c] - v[i] * w, v[b] * v[c] + v[i] * w
    return matrix
