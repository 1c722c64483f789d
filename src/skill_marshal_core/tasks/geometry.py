"""Batched vectors (..., 3) and unit quaternions (..., 4), ordered x, y, z, w as robosuite reports them."""

from __future__ import annotations

from skill_marshal_core.arrays import Array, columns, constant, namespace

_AHEAD = (1, 2, 0)


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1)


def norm(a: Array) -> Array:
    return namespace(a).sqrt(dot(a, a))


def cross(a: Array, b: Array) -> Array:
    return columns(a * columns(b, _AHEAD) - columns(a, _AHEAD) * b, _AHEAD)


def from_mujoco(quaternion: Array) -> Array:
    """Reorders MuJoCo's w, x, y, z."""
    return columns(quaternion, (1, 2, 3, 0))


def conjugate(q: Array) -> Array:
    return q * constant((-1.0, -1.0, -1.0, 1.0), q)


def multiply(p: Array, q: Array) -> Array:
    """The rotation `q` followed by `p`."""
    u, a, v, b = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
    return namespace(p).concatenate([a * v + b * u + cross(u, v), a * b - dot(u, v)[..., None]], axis=-1)


def positive(q: Array) -> Array:
    """The same rotation with w >= 0, the sign that robosuite picks when it converts a matrix."""
    return namespace(q).where(q[..., 3:] < 0, -q, q)


def rotate(q: Array, vector: Array) -> Array:
    u = q[..., :3]
    twice = 2 * cross(u, vector)
    return vector + q[..., 3:] * twice + cross(u, twice)


def axis(q: Array, index: int) -> Array:
    """The body's x (0), y (1) or z (2) axis in the world."""
    return rotate(q, constant([float(index == k) for k in range(3)], q))
