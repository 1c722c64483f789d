"""Reports MuJoCo's warnings.

MuJoCo hides a blow-up by resetting the state. Only its warning counters show that it happened.
"""

from __future__ import annotations

import logging

import mujoco
import numpy as np


def describe_warnings(counts: np.ndarray) -> str:
    """Names the warnings that `MjData.warning.number` has counted."""
    return "MuJoCo warned " + ", ".join(mujoco.mjtWarning(int(kind)).name for kind in np.flatnonzero(counts))


def route_warnings_to_log() -> None:
    """Stops MuJoCo from printing among a command's results and writing `MUJOCO_LOG.TXT`."""
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(logging.getLogger("skill_marshal.mujoco").warning)
