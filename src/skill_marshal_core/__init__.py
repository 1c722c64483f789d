"""Probe, judge and store skill updates. `docs/api.md` lists what is public. Nothing in this package imports ROS."""

import pkgutil
from typing import TYPE_CHECKING, Any

from skill_marshal_core import _moved
from skill_marshal_core._version import __version__ as __version__
from skill_marshal_core.errors import Code, MarshalError

if TYPE_CHECKING:
    from skill_marshal_core.api.checking import check
    from skill_marshal_core.api.probing import ProbeResult, probe
    from skill_marshal_core.library.records import Decision
    from skill_marshal_core.stats.sequential import CompareResult, compare

__all__ = ["Code", "CompareResult", "Decision", "MarshalError", "ProbeResult", "check", "compare", "probe"]

_ON_DEMAND = {
    "check": "api.checking",
    "probe": "api.probing",
    "ProbeResult": "api.probing",
    "Decision": "library.records",
    "compare": "stats.sequential",
    "CompareResult": "stats.sequential",
}
"""These load NumPy or most of the package, which would slow the start of every process."""

_moved.install()


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_DEMAND})


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return pkgutil.resolve_name(f"{__name__}.{_ON_DEMAND[name]}:{name}")
