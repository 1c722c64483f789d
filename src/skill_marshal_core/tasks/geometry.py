"""Batched vectors (..., 3) and unit quaternions (..., 4), ordered x, y, z, w as robosuite reports them."""

from __future__ import annotations

from skill_marshal_core.arrays import Array, constant, namespace


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1)


def norm(a: Array) -> Array:
    return namespace(a).sqrt(dot(a, a))


def cross(a: Array, b: Array) -> Array:
    ahead, behind = constant((1, 2, 0), a), constant((2, 0, 1), a)
    return a[..., ahead] * b[..., behind] - a[..., behind] * b[..., ahead]


def from_mujoco(quaternion: Array) -> Array:
    """Reorders MuJoCo's w, x, y, z."""
    return quaternion[..., constant((1, 2, 3, 0), quaternion)]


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
    twice = 2 * cross(q[..., :3], vector)
    return vector + q[..., 3:] * twice + cross(q[..., :3], twice)


def axis(q: Array, index: int) -> Array:
    """The body's x (0), y (1) or z (2) axis in the world."""
    return rotate(q, constant([float(index == k) for k in range(3)], q))
