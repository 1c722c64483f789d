"""The native engine's inner loops, compiled by Numba.

Each substep is `mj_step1`, the controller, then `mj_step2`, as in robosuite.
"""

from skill_marshal_core.sim.native.kernel.any_robot import step_parts
from skill_marshal_core.sim.native.kernel.bare import replay
from skill_marshal_core.sim.native.kernel.batch import step_batch
from skill_marshal_core.sim.native.kernel.memory import field_addresses, first_warned, gather

__all__ = ["field_addresses", "first_warned", "gather", "replay", "step_batch", "step_parts"]
