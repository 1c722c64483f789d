"""Secret streams of seeds. Whoever does not know a stream cannot tell its seeds from fresh ones."""

from __future__ import annotations

import hashlib
import secrets

import numpy as np


def new_stream() -> str:
    return secrets.token_hex(16)


def stream_seeds(stream: str, start: int, stop: int) -> np.ndarray:
    """Independent seeds from 2^52 to 2^53, which any JSON reader holds exactly."""
    digests = (hashlib.sha256(f"{stream}:{number}".encode()).hexdigest() for number in range(start, stop))
    return np.array([2**52 + int(text[:13], 16) for text in digests], np.int64)
