"""The convex regions that a camera cannot see: beyond an edge of its picture, or behind a face of an opaque box.

Points are in the world's axes, with the eye as the origin. A plane (a, b, c, d) holds the points with
ax + by + cz + d > 0, and a blind spot (5, 4) is what all of its five planes hold.
"""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

MARGIN_METRES, _MARGIN_PIXELS = 1e-3, 0.25
"""How far a blind spot keeps from its true edges. OpenGL rounds a corner to 1/16 of a pixel at the worst."""
_EVERYWHERE = np.array([0.0, 0.0, 0.0, 1.0])
_SQUARE = np.array([[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
_NEXT = np.array([1, 2, 3, 0])
_OTHER_AXES = np.array([[1, 2], [2, 0], [0, 1]])


def half_spaces(planes: np.ndarray) -> np.ndarray:
    """A blind spot for each of the `planes` (n, 4), which is all that it holds."""
    spots = np.empty((len(planes), 5, 4))
    spots[:, 0], spots[:, 1:] = planes, _EVERYWHERE
    return spots


def fills_picture(spots: np.ndarray) -> np.ndarray:
    """Whether the face that makes each of these blind spots reaches past every edge of the picture."""
    return np.asarray((spots[:, 1:] == _EVERYWHERE).all(axis=(1, 2)))


class Frustum:
    """What the perspective camera of a scene has before it.

    Attributes:
        eye: (3,) Its position in the world.
        outside: The blind spots beyond the picture's four edges, and nearer than the camera sees.
    """

    def __init__(self, scene: Any, size: tuple[int, int]) -> None:
        """Reads the camera of the `MjvScene`, for a picture of this height and width."""
        camera = mujoco.mjv_averageCamera(*scene.camera)
        self.eye, forward, up = np.array([camera.pos, camera.forward, camera.up], float)
        half_height, near = (camera.frustum_top - camera.frustum_bottom) / 2, camera.frustum_near
        half_width = camera.frustum_width or half_height * size[1] / size[0]
        middle = (camera.frustum_center, camera.frustum_bottom + half_height)
        corners = (middle + _SQUARE * (half_width, half_height)) / near
        self._rays = forward + corners @ np.array([_cross(forward, up), up])
        self._clipped = near * np.sqrt((self._rays**2).sum(axis=1).max())
        # Taken from a plane's unit normal, this makes it hold less by `_MARGIN_PIXELS`.
        self._margin = _MARGIN_PIXELS * 2 * max(half_height / size[0], half_width / size[1]) / near * forward
        planes = np.zeros((5, 4))
        planes[:4, :3], planes[4] = -_sides(self._rays[None])[0] - self._margin, (*-forward, 0.9 * near)
        self.outside = half_spaces(planes)

    def behind(self, centres: np.ndarray, axes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The blind spots behind boxes, and the corners (spots, 4, 3) of the face that makes each.

        Only a face that is in the picture and looks at the eye makes one, unless it is near enough to be clipped.
        """
        offsets = (centres[:, :, None] * axes).sum(axis=1)
        boxes, across = np.nonzero(abs(offsets) - sizes > self._clipped)
        edges, depths = (axes * sizes[:, None]).swapaxes(1, 2), sizes[boxes, across, None]
        inward = np.sign(offsets[boxes, across, None]) * axes[boxes, :, across]
        middles = centres[boxes] - depths * inward
        faces = middles[:, None] + _SQUARE @ edges[boxes[:, None], _OTHER_AXES[across]]
        spots = np.zeros((len(faces), 5, 4))
        spots[:, 0, :3], spots[:, 0, 3] = inward - self._margin, -(inward * middles).sum(axis=1) - MARGIN_METRES
        spots[:, 1:, :3] = _sides(faces) - self._margin
        holds = spots[:, 1:, :3] @ self._rays.T > 0
        # A side that holds the whole picture bounds nothing.
        spots[:, 1:][holds.all(axis=2)] = _EVERYWHERE
        shown = holds.any(axis=2).all(axis=1)
        return spots[shown], faces[shown]


def _sides(corners: np.ndarray) -> np.ndarray:
    """The inward unit normals (n, 4, 3) of the pyramids from the eye through `corners` (n, 4, 3)."""
    normals = _cross(corners, corners[:, _NEXT])
    signs = np.sign((normals * corners.sum(axis=1, keepdims=True)).sum(axis=2, keepdims=True))
    return np.asarray(signs * normals / np.sqrt((normals**2).sum(axis=2, keepdims=True) + 1e-60))


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.cross` without its checks, which take several times as long."""
    second, third = _OTHER_AXES.T
    return np.asarray(a.take(second, -1) * b.take(third, -1) - a.take(third, -1) * b.take(second, -1))
