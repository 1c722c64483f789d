"""Named features, laid side by side in one row of floats."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import numpy as np

from skill_marshal_core.arrays import Array, namespace
from skill_marshal_core.errors import Code, MarshalError, unknown


class Layout:
    """Where each named feature lies in a row."""

    def __init__(self, sizes: Mapping[str, int], images: Iterable[str] = ()) -> None:
        """`images` name the features that lie in no row. They serve only to word an error."""
        self.sizes, self.images = dict(sizes), tuple(images)
        self.slices: dict[str, slice] = {}
        self.width = 0
        for name, size in sizes.items():
            self.slices[name] = slice(self.width, self.width + size)
            self.width += size

    def columns(self, names: Iterable[str]) -> np.ndarray:
        """The positions of the features `names`, concatenated in that order."""
        positions: list[int] = []
        for name in names:
            if name not in self.slices:
                raise MarshalError(Code.CONTRACT_MISMATCH, unknown("feature", name, self.slices))
            positions.extend(range(self.slices[name].start, self.slices[name].stop))
        return np.array(positions, np.int64)

    def split(self, rows: Array) -> dict[str, Array]:
        """Views of `rows` (n, width) by name, each (n, size)."""
        return {name: rows[:, where] for name, where in self.slices.items()}

    def join(self, named: Mapping[str, Array]) -> Array:
        """Lays named features side by side in rows, which is the inverse of `split`."""
        parts = [named[name] for name in self.slices]
        return namespace(parts[0]).concatenate(parts, axis=1)


def ros_name(feature: str) -> str:
    """A feature's name as part of a topic's. A character that ROS forbids becomes `_` and its number in hex."""
    return re.sub(r"[^A-Za-z0-9_]|^[0-9]", lambda found: f"_{ord(found[0]):x}", feature)
