"""Maps a seed to its model and its random numbers. Every engine follows this, so a seed is one episode on all.

robosuite draws some sizes, such as the cube's and the peg's, only when it rebuilds its model, which
takes longer than a fast episode. So a seed picks one of a fixed pool of models, and then draws the
start pose and the objects' places for itself.
"""

from __future__ import annotations

import numpy as np

VARIANTS = 32


def variant_of(seed: int) -> int:
    return int(seed) % VARIANTS


def model_rng(variant: int) -> np.random.Generator:
    """The generator that robosuite builds a variant's model from."""
    return np.random.default_rng([variant, 0, 1])


def episode_rng(seed: int) -> np.random.Generator:
    """The generator that robosuite resets an episode from."""
    return np.random.default_rng(int(seed))
