"""A camera's size and placement, which a task offers and a skill's contract states."""

from __future__ import annotations

import math
from typing import Annotated, Any

import pydantic
from pydantic import Field

from skill_marshal_core.schema import ExtendedDocument

MAX_SIDE = 2048
MAX_CAMERAS = 8

Side = Annotated[int, Field(strict=True, ge=1, le=MAX_SIDE)]


class Camera(ExtendedDocument):
    """One camera. `[height, width]` is short for its `size` alone, and what is left out is the scene's own.

    Attributes:
        size: The height and the width, in pixels.
        position: Metres, in the frame of the body that carries the camera.
        quaternion: Its orientation in that frame, as MuJoCo writes one: w, x, y, z.
        fovy: The vertical field of view, in degrees.
    """

    optional_keys = ("position", "quaternion", "fovy")

    size: tuple[Side, Side]
    position: tuple[float, float, float] | None = None
    quaternion: tuple[float, float, float, float] | None = None
    fovy: float | None = Field(None, gt=0, lt=180)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, data: Any) -> Any:
        return {"size": data} if isinstance(data, list | tuple) else data

    @pydantic.field_validator("quaternion")
    @classmethod
    def _check_length(cls, quaternion: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if quaternion and abs(math.hypot(*quaternion) - 1) > 0.01:
            raise ValueError(f"its length is {math.hypot(*quaternion):.3g}, and must be 1")
        return quaternion

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one image: height, width and the three colours."""
        return (*self.size, 3)

    def __str__(self) -> str:
        placement = (f", {key} {value}" for key, value in self.model_dump(mode="json", exclude={"size"}).items())
        return f"{self.size[0]} by {self.size[1]} pixels{''.join(placement)}"
