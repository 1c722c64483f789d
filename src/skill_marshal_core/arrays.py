"""Lets one piece of batched code run on NumPy arrays and on torch tensors.

Task rules, the phase machine and the rollout loop call only the functions that the two libraries
spell alike, and never branch on a value. The same code then runs on the robot, on the CPU engines
and, without waiting for the device, on a GPU.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

Array = Any
"""A NumPy array or a torch tensor, with one row for each episode."""


def namespace(array: Array) -> Any:
    """The module that `array` belongs to: `numpy` or `torch`."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def place(values: np.ndarray, like: Array) -> Array:
    """Moves host `values` to where `like` lives. Floats take the precision of `like`."""
    if isinstance(like, np.ndarray):
        return values
    dtype = like.dtype if values.dtype.kind == "f" else None
    return namespace(like).tensor(values, dtype=dtype, device=like.device)


def constant(values: Sequence[float], like: Array) -> Array:
    """A small read-only vector on the same device as `like`. It is sent there once, so loops may call this."""
    array = np.array(values)
    if isinstance(like, np.ndarray):
        return array
    return _on_device(tuple(values), like.dtype if array.dtype.kind == "f" else None, like.device)


@functools.lru_cache(maxsize=4096)
def _on_device(values: tuple[float, ...], dtype: Any, device: Any) -> Array:
    return sys.modules["torch"].tensor(values, dtype=dtype, device=device)


def to_host(array: Array) -> np.ndarray:
    """`array` as NumPy. On a GPU this waits for the device."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def as_float(array: Array, like: Array) -> Array:
    """Flags or integers as floats with the precision of `like`."""
    return array.astype(like.dtype) if isinstance(array, np.ndarray) else array.to(like.dtype)
