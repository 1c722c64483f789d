"""Probe, judge and store skill updates. Nothing in this package imports ROS."""

from skill_marshal_core import _moved
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.stats.sequential import CompareResult, compare

__all__ = ["Code", "CompareResult", "MarshalError", "compare"]
__version__ = "0.1.0"

_moved.install()
