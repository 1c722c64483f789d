"""A feature's source: the plain MuJoCo quantity that it equals, as data that can be cached and read in batches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

NO_SHIFT, NO_TURN = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0)

JointValue = Literal["qpos", "qvel", "qacc", "sin", "cos"]


@dataclass(frozen=True)
class Pose:
    """A frame that is fixed to a body: the body's own, a site's or a geom's.

    Attributes:
        site: The name of the site, if it is one. Its position then follows each variant of the model.
        shift: Its position in the body, in metres.
        turn: Its quaternion in the body (x, y, z, w).
    """

    body: str
    site: str = ""
    shift: tuple[float, ...] = NO_SHIFT
    turn: tuple[float, ...] = NO_TURN


@dataclass(frozen=True)
class Source:
    """Some columns of one quantity. A feature is one or more of these, side by side.

    Attributes:
        quantity: An array of joint values, the sine or cosine of `qpos`, or the position or quaternion of `pose`.
        columns: The entries to take. A quaternion's are x, y, z, w.
        origin: What a position is measured from, in place of the world's origin.
        axes: The frame that it is expressed in, in place of the world's.
        positive: A quaternion has the sign that makes w positive.
        late: `pose` is that of the control step before, and the value is zero at a reset.
    """

    quantity: JointValue | Literal["position", "quaternion"]
    columns: tuple[int, ...]
    pose: Pose | None = None
    origin: Pose | None = None
    axes: Pose | None = None
    positive: bool = False
    late: bool = False


Sources = dict[str, tuple[Source, ...]]
"""The sources of each feature, by its name."""
