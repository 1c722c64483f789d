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
    array = _on_host(*values)
    if isinstance(like, np.ndarray):
        return array
    return _on_device(tuple(values), like.dtype if array.dtype.kind == "f" else None, like.device)


def columns(array: Array, order: tuple[int, ...]) -> Array:
    """`array[..., order]`, in the quickest way for a small batch."""
    return array.take(_on_host(*order), -1) if isinstance(array, np.ndarray) else array[..., constant(order, array)]


@functools.lru_cache(maxsize=4096, typed=True)
def _on_host(*values: float) -> np.ndarray:
    array = np.array(values)
    array.flags.writeable = False
    return array


@functools.lru_cache(maxsize=4096)
def _on_device(values: tuple[float, ...], dtype: Any, device: Any) -> Array:
    return sys.modules["torch"].tensor(values, dtype=dtype, device=device)


def may_hold(flags: Array) -> bool:
    """False only if no flag is true, so that work on those rows can be skipped. A GPU is not waited for."""
    return not isinstance(flags, np.ndarray) or bool(flags.any())


def to_host(array: Array) -> np.ndarray:
    """`array` as NumPy. On a GPU this waits for the device."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def as_float(array: Array, like: Array) -> Array:
    """Flags or integers as floats with the precision of `like`."""
    return array.astype(like.dtype) if isinstance(array, np.ndarray) else array.to(like.dtype)
