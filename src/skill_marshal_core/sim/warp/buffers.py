"""The sizes of MuJoCo Warp's fixed buffers, and how they grow."""

from __future__ import annotations

from typing import NamedTuple

from mujoco_warp import OverflowType

from skill_marshal_core.sim.scene.store import why_not_shipped
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task

_CAUSES = {
    "contacts": OverflowType.BROADPHASE | OverflowType.NARROWPHASE | OverflowType.CCD,
    "constraints": OverflowType.NEFC | OverflowType.NJMAX_NNZ,
    "matches": OverflowType.CONTACT_MATCH,
    "horizon": OverflowType.EPA_HORIZON,
}

BLOW_UP = int(OverflowType.BADQACC)
FULL = int(OverflowType.ALL & ~(OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS | OverflowType.BADQACC))
"""The bits of `Data.overflow` that mean lost physics. A solver at its iteration limit is normal in MuJoCo."""


class Buffers(NamedTuple):
    """The sizes of MuJoCo Warp's buffers for one world.

    Attributes:
        contacts: Contacts and candidate pairs. Worlds pool these, so it is an average.
        constraints: Rows of the constraint Jacobian.
        matches: Contacts that one sensor can look at.
        horizon: Edges at the rim of the polytope that measures a penetration.
    """

    contacts: int
    constraints: int
    matches: int = 64
    horizon: int = 96

    @classmethod
    def first_guess(cls, task: Task) -> Buffers:
        if why_not_shipped(task):
            return cls(contacts=64 * len(task.robots), constraints=320)
        return cls(contacts=32 + 16 * len(RULES[task.environment].objects), constraints=320)

    def grown(self, flags: int) -> Buffers:
        """A copy with twice the room wherever `flags` report too little."""
        return self._replace(**{name: 2 * getattr(self, name) for name, cause in _CAUSES.items() if flags & cause})


class BufferFull(Exception):
    """Raised when a batch lost contacts or constraints, so that none of it may be scored.

    Attributes:
        seed: The first episode that was flagged.
    """

    def __init__(self, seed: int, flags: int) -> None:
        super().__init__(", ".join(str(bit.name) for bit in OverflowType if bit & flags == bit and bit))
        self.seed, self.flags = seed, flags
