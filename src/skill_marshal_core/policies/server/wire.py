"""NumPy values in msgpack, as openpi writes them."""

from __future__ import annotations

from typing import Any

import numpy as np

_ARRAY, _SCALAR = b"__ndarray__", b"__npgeneric__"


def pack_array(array: np.ndarray) -> dict[bytes, Any]:
    return {_ARRAY: True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def unpack_numbers(value: object) -> np.ndarray:
    """The array for a packed one, or for nested lists.

    Raises:
        ValueError: It is neither, or holds something other than numbers.
    """
    if isinstance(value, dict) and _ARRAY in value:
        try:
            value = np.frombuffer(value[b"data"], np.dtype(str(value[b"dtype"]))).reshape(value[b"shape"])
        except (KeyError, TypeError, SyntaxError, OverflowError) as error:
            raise ValueError(f"the array is damaged ({error!r})") from None
    array = np.asarray(value)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"it holds {array.dtype.name} values")
    return array


def plain(value: object) -> Any:
    """An unpacked value in a form that JSON can hold. Bytes, an array's too, become hexadecimal."""
    if isinstance(value, dict):
        return plain(value.get(b"data")) if _SCALAR in value else {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | float | None) else str(value)
