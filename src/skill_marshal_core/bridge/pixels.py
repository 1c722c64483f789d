"""How an image message lays out its pixels. Unlike `encodings`, it needs no Pillow, which a robot may lack."""

from __future__ import annotations

from typing import Any

import numpy as np

PACKED = {"rgb": "RGB", "bgr": "BGR", "rgba": "RGBX", "bgra": "BGRX"}
"""Pillow's name for each order of a pixel's samples."""
YUV_422 = {"yuv422": "uyvy", "uyvy": "uyvy", "yuv422_yuy2": "yuyv", "yuyv": "yuyv"}
YUV_420 = {"nv12": "uv", "nv21": "vu"}
MOSAICS = ("bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg")
ENCODINGS = (*(f"{kind}{bits}" for kind in (*PACKED, "mono", *MOSAICS) for bits in (8, 16)), *YUV_422, *YUV_420)

MAX_PIXELS = 2**25
"""The most pixels in a frame, which is a little over 8K."""


class FrameError(ValueError):
    """A frame cannot be decoded. The message is a clause about "it"."""


def check_size(height: int, width: int) -> None:
    """Raises `FrameError` for a frame that is empty, or past `MAX_PIXELS`."""
    if not 0 < height * width <= MAX_PIXELS:
        raise FrameError(f"it is {height} by {width} pixels, and must have from 1 to {MAX_PIXELS:,} in all")


def unpadded(image: Any, per_pixel: int) -> np.ndarray:
    """The bytes (height, width, per_pixel) of what has a `sensor_msgs/Image`'s fields, or a `FrameError`."""
    check_size(image.height, image.width)
    if image.step < (row := image.width * per_pixel):
        raise FrameError(f"its step is {image.step}, and {image.width} pixels of {image.encoding} take {row} bytes")
    if len(image.data) != image.height * image.step:
        raise FrameError(f"it has {len(image.data)} bytes, and not {image.height} rows of {image.step}")
    rows = np.frombuffer(image.data, np.uint8).reshape(image.height, image.step)
    return rows[:, :row].reshape(image.height, image.width, per_pixel)
