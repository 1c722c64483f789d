"""The keys of a task that make its world differ from robosuite's own, each by a value or by a range."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
import pydantic
from pydantic import Field

from skill_marshal_core.schema import Document, ExtendedDocument

Spread = float | tuple[float, float]
"""A value, or the lowest and the highest of a range that each seed draws from evenly."""


def _spread(least: float, most: float) -> Any:
    def check(value: Any, read: pydantic.ValidatorFunctionWrapHandler) -> Spread:
        expected = f"must be a number from {least:g} to {most:g}, or a range [low, high] of those, not {value!r:.60}"
        try:
            spread: Spread = read(value)
        except pydantic.ValidationError:
            raise ValueError(expected) from None
        ends, given = np.ravel(spread), value if isinstance(value, list | tuple) else [value]
        if not least <= ends[0] <= ends[-1] <= most or any(isinstance(each, bool) for each in given):
            raise ValueError(expected)
        return spread

    return pydantic.WrapValidator(check)


Factor = Annotated[Spread, _spread(0, np.inf)]
PositiveFactor = Annotated[Spread, _spread(1e-3, 1e3)]
Metres = Annotated[Spread, _spread(-10, 10)]
Degrees = Annotated[Spread, _spread(-180, 180)]


def draw(spread: Spread, rng: np.random.Generator) -> float:
    """A value of `spread`. Only a range takes a number from `rng`."""
    return float(rng.uniform(*spread)) if isinstance(spread, tuple) else spread


class Dynamics(ExtendedDocument):
    """Factors that model a robot or objects that differ.

    Attributes:
        joint_friction: On the dry friction of the arms' joints.
        object_mass: On the mass of all that can move and is no part of a robot.
        object_friction: On the sliding friction of every contact.
    """

    optional_keys = ("object_mass", "object_friction")

    joint_damping: Factor = 1.0
    joint_friction: Factor = 1.0
    object_mass: PositiveFactor | None = None
    object_friction: PositiveFactor | None = None

    def scaled(self, **factors: float) -> dict[str, Any]:
        """Its keys, with some of those for the joints multiplied."""
        return self.model_dump() | {key: np.multiply(getattr(self, key), by).tolist() for key, by in factors.items()}


class Optics(Document):
    """How the images differ from those that a skill's contract describes.

    Attributes:
        light: A factor on every light.
        camera_offset: How far each camera is moved to its right, up and forward.
        camera_turn: How far it is then turned about those three axes.
    """

    light: Factor = 1.0
    camera_offset: tuple[Metres, Metres, Metres] = Field((0.0, 0.0, 0.0))
    camera_turn: tuple[Degrees, Degrees, Degrees] = Field((0.0, 0.0, 0.0))
