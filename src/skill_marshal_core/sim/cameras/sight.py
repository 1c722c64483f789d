"""Compiled tests of geoms against blind spots, which `blind_spots.py` describes."""

from __future__ import annotations

import numba
import numpy as np

_MOST_CUTS = 64
"""A triangle that is not shown to be hidden after this many cuts is drawn."""


@numba.njit(cache=True, nogil=True)
def in_sight(
    spots: np.ndarray,
    centres: np.ndarray,
    axes: np.ndarray,
    sizes: np.ndarray,
    meshes: np.ndarray,
    vertices: np.ndarray,
    first_vertex: np.ndarray,
    triangles: np.ndarray,
    first_triangle: np.ndarray,
    triangle_count: np.ndarray,
) -> np.ndarray:
    """Whether each geom may be seen. Its box decides, or where that lies in no one blind spot, its triangles.

    Args:
        spots: (spots, planes, 4)
        centres: (n, 3) With `axes` (n, 3, 3) and the half `sizes` (n, 3), a box around each geom.
        meshes: (n,) Each geom's mesh, or -1. The arrays that follow are MuJoCo's, for all meshes.
    """
    seen, near, pieces = np.zeros(len(meshes), np.bool_), np.empty(spots.shape), np.empty((_MOST_CUTS + 1, 3, 3))
    for geom, mesh in enumerate(meshes):
        count = _spots_near(spots, centres[geom], axes[geom], sizes[geom], near)
        seen[geom] = count >= 0 and mesh < 0
        if count >= 0 and mesh >= 0:
            for triangle in range(first_triangle[mesh], first_triangle[mesh] + triangle_count[mesh]):
                for corner in range(3):
                    for i in range(3):
                        pieces[0, corner, i] = vertices[first_vertex[mesh] + triangles[triangle, corner], i]
                if not _is_hidden(near, count, pieces):
                    seen[geom] = True
                    break
    return seen


@numba.njit(inline="always")
def _spots_near(spots: np.ndarray, centre: np.ndarray, axes: np.ndarray, size: np.ndarray, near: np.ndarray) -> int:
    """Fills `near` with the spots that a box may touch, in its own frame. Gives their count, or -1 if one holds it."""
    count = 0
    for spot in range(len(spots)):
        inside, outside = True, False
        for side in range(spots.shape[1]):
            middle, reach = spots[spot, side, 3], 0.0
            for i in range(3):
                along = 0.0
                for j in range(3):
                    along += spots[spot, side, j] * axes[j, i]
                near[count, side, i] = along
                middle += spots[spot, side, i] * centre[i]
                reach += abs(along) * size[i]
            near[count, side, 3] = middle
            inside, outside = inside and middle > reach, outside or middle < -reach
        if inside:
            return -1
        count += not outside
    return count


@numba.njit(inline="always")
def _is_hidden(spots: np.ndarray, count: int, pieces: np.ndarray) -> bool:
    """Whether the first `count` spots cover the triangle `pieces[0]`. A piece that lies in no one is cut in two."""
    top, cuts = 0, 0
    while top >= 0:
        if _in_a_spot(spots, count, pieces, top):
            top -= 1
        elif cuts == _MOST_CUTS:
            return False
        else:
            _cut(pieces, top)
            top, cuts = top + 1, cuts + 1
    return True


@numba.njit(inline="always")
def _in_a_spot(spots: np.ndarray, count: int, pieces: np.ndarray, piece: int) -> bool:
    inside = False
    for spot in range(count):
        for side in range(spots.shape[1]):
            least = np.inf
            for corner in range(3):
                value = spots[spot, side, 3]
                for i in range(3):
                    value += spots[spot, side, i] * pieces[piece, corner, i]
                least = min(least, value)
            inside = least > 0
            if not inside:
                break
        if inside:
            break
    return inside


@numba.njit(inline="always")
def _cut(pieces: np.ndarray, piece: int) -> None:
    """Halves a piece across its longest edge. The other half becomes the next piece."""
    longest, start = 0.0, 0
    for corner in range(3):
        length = 0.0
        for i in range(3):
            length += abs(pieces[piece, corner, i] - pieces[piece, (corner + 1) % 3, i])
        if length > longest:
            longest, start = length, corner
    end = (start + 1) % 3
    for i in range(3):
        for corner in range(3):
            pieces[piece + 1, corner, i] = pieces[piece, corner, i]
        pieces[piece, end, i] = pieces[piece + 1, start, i] = (pieces[piece, start, i] + pieces[piece, end, i]) / 2
