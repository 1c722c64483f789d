"""Reads the data in a pickle without importing or calling anything that it names."""

from __future__ import annotations

import io
import pickle
import re
from collections import OrderedDict
from typing import Any

import numpy as np

NUMPY_NAMES = (
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
)
"""What the pickle of an array or a scalar names, in NumPy 1 and 2."""


class StandIn:
    """Takes the place of a class or function that a pickle names, and only records what it is given."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> StandIn:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


def stand_in(name: str) -> type[StandIn]:
    """The class that takes the place of `name`, such as `numpy.dtype`."""
    return type("StandIn", (StandIn,), {"name": name})


class _Reader(pickle._Unpickler):  # The reader in C would allocate a table of whatever size a file asks for.
    def find_class(self, module: str, name: str) -> Any:
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else stand_in(f"{module}.{name}")


def read_pickle(content: bytes) -> Any:
    """A pickle's numbers, text and containers, with a `StandIn` for every other object."""
    return _Reader(io.BytesIO(content)).load()


def as_array(value: Any) -> np.ndarray:
    """The numbers in a plain number, or in the `StandIn` of a NumPy scalar or array. NumPy's text gives none.

    Raises:
        ValueError: It is something else, such as an array of objects.
    """
    if isinstance(value, int | float):
        return np.array(value, float)
    try:
        function = value.name.rpartition(".")[2]
        if function == "scalar":
            (dtype, raw), shape, by_column = value.arguments, (), False
        elif function == "_frombuffer":
            raw, dtype, shape, order = value.arguments
            by_column = order == "F"
        else:
            _, shape, dtype, by_column, raw = value.state
        code = f"{dtype.state[1]}{dtype.arguments[0]}"
        if re.fullmatch(r"[<>|][US]\d+", code):
            return np.empty(0)
        if not re.fullmatch(r"[<>|][biuf][1248]", code):
            raise ValueError("a NumPy value that is not made of plain numbers")
        return np.frombuffer(raw, code).reshape(shape, order="F" if by_column else "C")
    except (AttributeError, LookupError, TypeError):
        raise ValueError("an object that is no number or array") from None
