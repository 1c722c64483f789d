"""Gives compiled code the arrays of an `MjData`, by their addresses."""

from __future__ import annotations

from typing import Any

import mujoco
import numba
import numpy as np
from numba.extending import intrinsic

from skill_marshal_core.sim.native.kernel.jit import compiled, inlined
from skill_marshal_core.tasks.rules.base import State

_CONTROLLER_FIELDS = ("site_xmat", "cdof", "subtree_com", "M", "qfrc_bias", "ctrl")
FIELDS = (*State._fields, *_CONTROLLER_FIELDS, "qacc_smooth", "qacc_warmstart", "qfrc_constraint")
"""The arrays whose addresses the kernel takes, in this order."""
QPOS, QVEL, QACC, SITE_XPOS, SENSORS = map(FIELDS.index, ("qpos", "qvel", "qacc", "site_xpos", "sensordata"))
SITE_XMAT, CDOF, COM, MASS, BIAS, CTRL, SMOOTH, WARM, CONSTRAINT = range(len(State._fields), len(FIELDS))
_UNBOUNDED = 1 << 20


def field_addresses(data: mujoco.MjData) -> np.ndarray:
    return np.array([getattr(data, name).ctypes.data for name in FIELDS])


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    pointer = numba.types.CPointer(numba.types.float64)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), generate


@inlined
def view(address: int) -> np.ndarray:
    return numba.carray(_pointer(address), _UNBOUNDED)


@compiled
def gather(fields: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Copies one episode's `State` arrays side by side into `out`; `ends` says where each stops."""
    position = 0
    for field in range(len(ends)):
        source = view(fields[field])
        for i in range(ends[field] - position):
            out[position + i] = source[i]
        position = ends[field]


@compiled
def first_warned(counters: np.ndarray, kinds: int) -> int:
    """The first row with a MuJoCo warning, or -1. `counters` are the addresses of `mjData.warning`."""
    for row in range(len(counters)):
        # A counter is two 32-bit integers, both zero until it warns.
        if view(counters[row])[:kinds].view(np.int64).any():
            return row
    return -1
