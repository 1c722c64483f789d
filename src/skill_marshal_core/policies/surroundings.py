"""What a policy may know of a batch of episodes, beside their state features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.background import Background

Images = Callable[[str, np.ndarray], np.ndarray]
"""Given an image feature's name and the numbers of some rows, gives their present pictures: (rows, height, width, 3),
uint8, RGB and upright. Only what is asked for is rendered."""


def no_images(name: str, rows: np.ndarray) -> np.ndarray:
    raise MarshalError(Code.CONTRACT_MISMATCH, f"a skill reads the image '{name}', which nothing here supplies")


@dataclass
class Surroundings:
    """The seeds, the clock and the cameras of a batch of episodes. Whoever steps the batch keeps it up to date.

    Attributes:
        seeds: (n,)
        steps: (n,) The control steps that each episode has behind it.
        previous: (n, actions) Their last actions, or NaN before the first. Kept only if a skill has a delay.
        background: Where a robot plans. A probe has none, and plans when the actions are due.
    """

    seeds: np.ndarray
    steps: np.ndarray
    images: Images = no_images
    previous: np.ndarray | None = None
    background: Background | None = None
