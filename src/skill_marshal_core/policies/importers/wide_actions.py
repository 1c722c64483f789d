"""Fits a policy to a task whose actions go beyond [-1, 1], as gains and absolute goals do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from skill_marshal_core.errors import Code
from skill_marshal_core.policies.importers.source import Request, Source

NARROW = "it gives no value above 1, which this task takes as it is; see --rescale-actions"
_NO_LIMIT = float(np.finfo(np.float32).max)


def widen(source: Source, request: Request, low: np.ndarray, high: np.ndarray, gains: bool) -> Source:
    """`source` with no limits but its own, or with `--rescale-actions` stretched from [-1, 1] onto the task's range.

    Raises:
        MarshalError: The task's actions hold `gains`, and the policy could give none above 1.
    """
    ones, stretches = np.ones(request.action_size), request.options.rescale_actions
    if stretches and not np.isfinite([low, high]).all():
        raise request.refusal(
            "--rescale-actions does not apply, as the task's actions have no limits", Code.BAD_PARAMETER
        )
    limit = 1.0 if stretches else _NO_LIMIT
    defaults = {"scale": 1.0, "offset": 0.0, "min": -limit, "max": limit}
    scale, offset, least, most = (ones * source.tensors.get(f"output_{key}", value) for key, value in defaults.items())
    least, most = least.clip(-limit, limit), most.clip(-limit, limit)
    half, middle = ((high - low) / 2, (high + low) / 2) if stretches else (ones, 0 * ones)
    reach = np.minimum(most, offset + abs(scale)) if source.header.get("output") == "tanh" else most
    if gains and not stretches and (reach[high > 1] <= 1).any():
        raise request.refusal(
            f"with the task's impedance_mode an action begins with gains of up to {high.max():g}, and it gives at most "
            "1; if the environment stretched its actions onto that range, pass --rescale-actions",
            Code.CONTRACT_MISMATCH,
        )
    vectors = [half * scale, *(middle + half * each for each in (offset, least, most))]
    notes = [f"its actions are stretched from [-1, 1] onto {low.tolist()} to {high.tolist()}"] if stretches else []
    if not stretches and (reach <= 1).all() and np.abs([low, high]).max() > 1:
        notes = [NARROW]
    return replace(
        source,
        notes=source.notes + notes,
        tensors=source.tensors | {f"output_{key}": vector for key, vector in zip(defaults, vectors, strict=True)},
        reference=lambda seen: middle + half * source.reference(seen).clip(least, most),
    )
