"""Draws views with MuJoCo's OpenGL renderer, from any number of threads."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mujoco
import numpy as np

from skill_marshal_core.sim.cameras.culling import cull
from skill_marshal_core.sim.cameras.graphics import open_context
from skill_marshal_core.sim.cameras.view import Assets, View

_KEPT_UPLOADS = 3
_IDLE: list[_Painter] = []


def paint(view: View) -> np.ndarray:
    """The picture of what `view` last took in: (height, width, 3), uint8, RGB and upright. Thread-safe."""
    cull(view)
    return paint_whole(view)


def paint_whole(view: View) -> np.ndarray:
    """Does `paint` with every geom, whether in sight or not."""
    try:
        painter = _IDLE.pop()
    except IndexError:
        painter = _Painter()
    try:
        return painter.paint(view)
    finally:
        _IDLE.append(painter)


class _Painter:
    """An OpenGL context on a thread of its own, where no other user of OpenGL can meet it.

    There are as many as there have been callers at once.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "painter")
        self._context = self._thread.submit(open_context).result()
        self._uploads: dict[bytes, Any] = {}

    def paint(self, view: View) -> np.ndarray:
        return self._thread.submit(self._paint, view).result()

    def _paint(self, view: View) -> np.ndarray:
        (height, width), upload = view.size, self._upload(view.assets)
        if height > upload.offHeight or width > upload.offWidth:
            mujoco.mjr_resizeOffscreen(max(width, upload.offWidth), max(height, upload.offHeight), upload)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, upload)
        viewport, pixels = mujoco.MjrRect(0, 0, width, height), np.empty((height, width, 3), np.uint8)
        mujoco.mjr_render(viewport, view.scene, upload)
        mujoco.mjr_readPixels(pixels, None, viewport, upload)
        return pixels[::-1].copy()

    def _upload(self, assets: Assets) -> Any:
        """The `MjrContext` that holds `assets`. The few that were used last are kept."""
        upload = self._uploads.pop(assets.key, None)
        if upload is None:
            if len(self._uploads) == _KEPT_UPLOADS:
                self._uploads.pop(next(iter(self._uploads))).free()
            upload = mujoco.MjrContext(assets.model, mujoco.mjtFontScale.mjFONTSCALE_50)
            # The buffer grows only as pictures need, since MuJoCo clears all of it for a reflection.
            mujoco.mjr_resizeOffscreen(1, 1, upload)
        self._uploads[assets.key] = upload
        return upload
