"""MuJoCo Warp's working memory: as many worlds as fit, and views of the first few."""

from __future__ import annotations

import dataclasses
from typing import Any

import mujoco_warp as mw
import warp as wp
from mujoco_warp._src.collision_driver import prepare_collision_context

from skill_marshal_core.sim.warp.buffers import Buffers
from skill_marshal_core.sim.warp.model import DeviceModel

_SPARE_WORLDS = 64
"""The pool of contacts has room for this many more worlds, since a few worlds do not average out."""


class Storage:
    """The memory of all worlds on the device.

    One allocation serves every batch size, so dropping finished worlds allocates nothing.

    Attributes:
        scratch: The collision detector's memory, which MuJoCo Warp would allocate in every substep.
    """

    def __init__(self, model: DeviceModel, buffers: Buffers, worlds: int) -> None:
        self._buffers = buffers
        host, rows = model.host, buffers.constraints
        self.data = mw.make_data(host, worlds, njmax=rows, njmax_nnz=rows * host.nv, naconmax=self._pool(worlds))
        self.scratch = prepare_collision_context(model.model, self.data)
        self.scratch.epa_horizon = wp.empty((len(self.scratch.epa_horizon), buffers.horizon), int)

    @property
    def size(self) -> int:
        """The memory that it takes, in bytes."""
        parts = (self.data, self.data.contact, self.data.efc, self.scratch)
        return sum(array.capacity for part in parts for array in vars(part).values() if isinstance(array, wp.array))

    def view(self, worlds: int) -> mw.Data:
        """A `Data` that shares the memory of the first `worlds`."""
        pool = self._pool(worlds)
        lengths = {"nworld": worlds, "naconmax": pool}
        parts = {name: _shortened(getattr(self.data, name), lengths) for name in ("contact", "efc")}
        return dataclasses.replace(_shortened(self.data, lengths), naccdmax=pool, **lengths, **parts)

    def _pool(self, worlds: int) -> int:
        return self._buffers.contacts * (worlds + (_SPARE_WORLDS if wp.get_device().is_cuda else 0))


def _shortened(record: Any, lengths: dict[str, int]) -> Any:
    """A copy of `record` whose arrays are views of their first `lengths` rows.

    MuJoCo Warp's annotations name each array's dimensions.
    """
    views = {}
    for field in dataclasses.fields(record):
        array, leading = getattr(record, field.name), getattr(field.type, "shape", (None,))[0]
        if leading in lengths and array is not None and array.size:
            views[field.name] = array[: lengths[leading]]
    return dataclasses.replace(record, **views)
