"""Steps MuJoCo with no controller or policy, as the benchmark's baseline."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.sim.native.kernel.jit import compiled
from skill_marshal_core.sim.native.kernel.memory import (
    view,
)
from skill_marshal_core.sim.native.kernel.physics import mj_step


@compiled
def replay(
    model: int, data: int, fields: np.ndarray, columns: np.ndarray, states: np.ndarray, trace: np.ndarray
) -> float:
    """Calls bare `mj_step` along a recorded episode, and returns how far any joint strayed from it.

    Torques alone would drift off the path, so each control step starts from its recorded state.

    Args:
        fields: The addresses of the data's `qpos`, `qvel` and `ctrl`.
        columns: (2, joints) For each recorded number, 0 for `qpos` or 1 for `qvel`, and its place there.
        states: (steps + 1, joints)
        trace: (steps, substeps, motors)
    """
    ctrl, strayed = view(fields[2]), 0.0
    for step in range(len(states)):
        for column in range(columns.shape[1]):
            field, position = view(fields[columns[0, column]]), columns[1, column]
            if columns[0, column] == 0:
                strayed = max(strayed, abs(field[position] - states[step, column]))
            field[position] = states[step, column]
        if step < len(trace):
            for commands in trace[step]:
                for motor in range(len(commands)):
                    ctrl[motor] = commands[motor]
                mj_step(model, data)
    return strayed
