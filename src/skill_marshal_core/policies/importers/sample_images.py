"""The images on which an ECM is checked against its source."""

from __future__ import annotations

import zlib

import numpy as np


def sample_image(feature: str, size: tuple[int, int], step: int) -> np.ndarray:
    """Upright bytes (height, width, 3) that differ with the camera and the step.

    Coarse patches of colour lie under the noise, so that a network that pools still tells one way up from the other.
    """
    random = np.random.default_rng([zlib.crc32(feature.encode()), step])
    rows, columns = (4 * np.arange(side) // side for side in size)
    patches = random.integers(192, size=(4, 4, 3), dtype=np.uint8)[rows][:, columns]
    return np.asarray(patches + random.integers(65, size=(*size, 3), dtype=np.uint8))
