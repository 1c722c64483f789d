"""Makes the pictures of a Gymnasium episode's replay."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def resized(pixels: np.ndarray, height: int) -> np.ndarray:
    """An environment's picture in RGB, at `height` and in its own proportions."""
    picture = Image.fromarray(pixels).convert("RGB")
    return np.asarray(picture.resize((max(1, round(picture.width * height / picture.height)), height)))


def written(features: Mapping[str, np.ndarray], height: int) -> np.ndarray:
    """A picture that lists the first row of each feature, beneath the room for a caption."""
    picture, size = Image.new("RGB", (height * 4 // 3, height), "white"), max(height // 24, 9)
    lines = [f"{name}: {np.array2string(rows[0], 48, 3, True)}" for name, rows in features.items()]
    ImageDraw.Draw(picture).text((size, 3 * size), "\n".join(lines), "black", ImageFont.load_default(size))
    return np.asarray(picture)
