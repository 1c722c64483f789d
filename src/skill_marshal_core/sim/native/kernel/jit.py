"""Compiles and caches the kernel's functions with Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

from skill_marshal_core.sim.versions import source_digest

_SOURCES = ("sim/native/kernel", "sim/native/controller_arrays.py", "sim/scene/control.py", "tasks/rules/base.py")
"""Every file whose code or constants end up in the machine code."""

inlined = numba.njit(inline="always", error_model="numpy")


def compiled(function: Callable[..., Any]) -> Any:
    """Compiles `function` once, and releases the GIL while it runs.

    Numba's cache follows only the file that a function is in, so after an edit of another the old machine code would
    go on running. It names its files after the function, which is why that name gets a hash of all the sources.
    """
    function.__qualname__ += f"_{source_digest(*_SOURCES)}"
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
