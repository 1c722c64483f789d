"""MuJoCo's C functions, for compiled code. They take the addresses of a model and its data."""

from __future__ import annotations

from pathlib import Path

import llvmlite.binding
import mujoco
import numba
import numpy as np

from skill_marshal_core.sim.native.kernel.jit import compiled
from skill_marshal_core.sim.native.kernel.memory import (
    CONSTRAINT,
    QACC,
    SMOOTH,
    WARM,
    view,
)

# Numba can cache a call to a named symbol, but not one through ctypes.
llvmlite.binding.load_library_permanently(str(next(Path(mujoco.__file__).parent.glob("libmujoco.*"))))
_STAGE = numba.types.void(numba.types.intp, numba.types.intp)
mj_step, mj_step1, mj_step2 = (
    numba.types.ExternalFunction(name, _STAGE) for name in ("mj_step", "mj_step1", "mj_step2")
)
_mj_fwdActuation, _mj_fwdAcceleration, _mj_fwdConstraint, _mj_sensorAcc, _mj_checkAcc, _mj_Euler = (
    numba.types.ExternalFunction(f"mj_{name}", _STAGE)
    for name in ("fwdActuation", "fwdAcceleration", "fwdConstraint", "sensorAcc", "checkAcc", "Euler")
)
mj_jacSite = numba.types.ExternalFunction("mj_jacSite", numba.types.void(*[numba.types.intp] * 4, numba.types.intc))


@compiled
def step2_apart(model: int, data: int, fields: np.ndarray, trees: np.ndarray, free: np.ndarray) -> None:
    """Does `mj_step2` so that no body feels one that it does not touch. The model's own warm start must be off.

    MuJoCo starts its solver from the last substep's accelerations or from the unconstrained ones, whichever cost
    less over the whole scene. This always takes the former, by passing them as the latter, which Newton's method
    uses only as its starting point.
    """
    qacc, smooth, force = view(fields[QACC]), view(fields[SMOOTH]), view(fields[CONSTRAINT])
    warm = view(fields[WARM])
    _mj_fwdActuation(model, data)
    _mj_fwdAcceleration(model, data)
    for dof in range(len(free)):
        free[dof], smooth[dof] = smooth[dof], warm[dof]
    _mj_fwdConstraint(model, data)
    # The solver skips a body in free flight, which is left with what was passed in.
    for first, end in trees:
        if not force[first:end].any():
            for dof in range(first, end):
                qacc[dof] = free[dof]
    _mj_sensorAcc(model, data)
    _mj_checkAcc(model, data)
    _mj_Euler(model, data)
