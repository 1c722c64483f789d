"""What `certified` asks of a candidate. A new criterion is a subclass of `Criterion`, and an entry here."""

from skill_marshal_core.evaluation.criteria.base import Criterion
from skill_marshal_core.evaluation.criteria.cycle_time import CycleTime
from skill_marshal_core.evaluation.criteria.limits import Limits
from skill_marshal_core.evaluation.criteria.success import MinimumSuccess, NoLoss

CRITERIA: tuple[type[Criterion], ...] = (Limits, NoLoss, MinimumSuccess, CycleTime)
"""Of those that fail at the same pair, the first gives the reason."""
