"""What identifies a server's weights: its metadata, and its answers to fixed observations."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.server import SAMPLES
from skill_marshal_core.policies.planner import Query
from skill_marshal_core.policies.server.wire import plain
from skill_marshal_core.schema import digest

_SPREADS = (0.02, 0.1, 0.3, 1.0)
"""The sizes of the fixed values. Small ones reach a network whose actions the large ones drive to their limits."""
_LONGEST_ENTRY = 200
_PATCHES = 6


def fixed_queries(ecm: Ecm) -> list[Query]:
    """The observations that pin a server. They come from a hash, so no file picks them and no library changes them."""
    assert ecm.external
    history, queries = ecm.external.history, []
    for number in range(SAMPLES):
        values = _bytes(f"state {number}", history, ecm.input_size) / 127.5 - 1
        images = {}
        for name, camera in (ecm.contract.images or {}).items():
            # Patches of colour stay different when a server scales them down, as noise would not.
            rows, columns = (np.arange(side) * _PATCHES // side for side in camera.size)
            images[name] = _bytes(f"{name} {number}", history, _PATCHES, _PATCHES, 3)[:, rows][:, :, columns]
        queries.append(Query(values * _SPREADS[number % len(_SPREADS)], images, [], number, 0))
    return queries


def _bytes(name: str, *shape: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_256(name.encode()).digest(int(np.prod(shape))), np.uint8).reshape(shape)


def distance(recorded: np.ndarray, answers: np.ndarray) -> float:
    """The largest difference between two sets of answers (samples, chunk, actions). It is infinite if one has NaN.

    Each of an action's values counts as a share of its largest in `recorded`, so that units do not matter. One that
    stays near zero is measured against a hundredth of the largest of all.
    """
    sizes = abs(recorded).max(axis=(0, 1))
    with np.errstate(all="ignore"):
        shares = abs(answers - recorded) / np.maximum(sizes, max(sizes.max() / 100, np.finfo(float).tiny))
    return float(shares.max()) if np.isfinite(shares).all() else np.inf


def entries(metadata: Mapping[Any, Any]) -> dict[str, str]:
    """A server's metadata as it is recorded: each value as JSON, or as a digest of that if it is long."""
    texts = {str(key): json.dumps(plain(value), sort_keys=True) for key, value in metadata.items()}
    return {key: text if len(text) <= _LONGEST_ENTRY else digest(text.encode()) for key, text in texts.items()}


def changed_entry(recorded: Mapping[str, str | None], now: Mapping[str, str]) -> str | None:
    """Says how the first entry that differs does, if any. One that was recorded as None may hold anything."""
    for key in sorted({*recorded, *now}):
        then = recorded.get(key, "absent")
        if then is not None and then != now.get(key, "absent"):
            return f"its metadata's '{key}' was {then}, and is {now.get(key, 'absent')}"
    return None
