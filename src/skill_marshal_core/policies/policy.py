"""An ECM's network, evaluated on a batch."""

from __future__ import annotations

import math
from typing import get_args

import numba
import numpy as np

from skill_marshal_core.arrays import Array, namespace, place
from skill_marshal_core.ecm.contract import Activation
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.policies.chunk_run import ChunkRun
from skill_marshal_core.policies.kinds import planner_for
from skill_marshal_core.policies.surroundings import Surroundings

_RELU, _TANH, _ELU = range(3)


class Policy:
    """Maps features to actions within the ECM's limits. A row whose arithmetic overflows gives NaN.

    On the CPU every sum runs in a fixed order, so a row's action has the same bits in a probe's
    batch and alone on the robot. BLAS gives no such promise.

    Attributes:
        planner: What runs any network but a plain one.
    """

    def __init__(self, ecm: Ecm, columns: np.ndarray) -> None:
        """`columns` are the positions of the ECM's inputs in a row of features."""
        self._ecm = ecm
        self._columns = columns
        self._scaling = np.array([ecm.input_mean, ecm.input_std, ecm.input_clip], float)
        self._bounds = np.array([ecm.output_scale, ecm.output_offset, ecm.output_min, ecm.output_max], float)
        self._sizes = np.array([ecm.input_size, *(len(bias) for _, bias in ecm.layers)])
        self.planner = planner_for(ecm)
        if self.planner is None:
            self._packed = np.concatenate([part.ravel() for weight, bias in ecm.layers for part in (bias, weight.T)])
            self._activation = get_args(Activation).index(ecm.contract.activation)
        self._device_copies: dict[object, list[Array]] = {}

    def start(self, surroundings: Surroundings | None = None, hold: np.ndarray | None = None) -> Policy | ChunkRun:
        """Returns the object that acts through one batch of episodes, and keeps any memory that they need.

        The arguments are those of `ChunkRun`.
        """
        return self if self.planner is None else ChunkRun(self._ecm, self.planner, self._columns, surroundings, hold)

    def forget(self, rows: Array) -> None:
        """Does nothing, as a `Policy` keeps no memory. It matches `ChunkRun.forget`; see `start`."""

    def act(self, features: Array, rows: Array, actions: Array) -> None:
        """Writes the actions of the `rows` that are true: (n, features), (n,) and (n, actions).

        A policy with memory answers as at a phase's first step.
        """
        ecm = self._ecm
        squash = ecm.contract.output == "tanh"
        if self.planner is not None:
            self.start().act(features, rows, actions)
        elif isinstance(features, np.ndarray):
            inputs = (self._columns, self._scaling, self._bounds)
            _forward(features, rows, *inputs, self._sizes, self._packed, self._activation, squash, actions)
        else:
            actions[:] = namespace(features).where(rows[:, None], self._forward_on_device(features, squash), actions)

    def _forward_on_device(self, features: Array, squash: bool) -> Array:
        torch, ecm = namespace(features), self._ecm
        if features.device not in self._device_copies:
            arrays = [self._columns, self._scaling, self._bounds, *(part for layer in ecm.layers for part in layer)]
            self._device_copies[features.device] = [place(array, features) for array in arrays]
        columns, (mean, std, clip), (scale, offset, low, high), *parts = self._device_copies[features.device]
        activation = getattr(torch.nn.functional, str(ecm.contract.activation))
        x = ((features[:, columns] - mean) / std).clip(-clip, clip)
        for index in range(0, len(parts), 2):
            x = torch.nn.functional.linear(activation(x) if index else x, parts[index], parts[index + 1])
        return torch.where(torch.isfinite(x), (offset + scale * (x.tanh() if squash else x)).clip(low, high), math.nan)


@numba.njit(nogil=True, cache=True)
def _forward(
    features: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    scaling: np.ndarray,
    bounds: np.ndarray,
    sizes: np.ndarray,
    packed: np.ndarray,
    activation: int,
    squash: bool,
    actions: np.ndarray,
) -> None:
    mean, std, clip = scaling[0], scaling[1], scaling[2]
    scale, offset, low, high = bounds[0], bounds[1], bounds[2], bounds[3]
    x = np.empty(sizes.max(), np.float32)
    y = np.empty_like(x)
    for row in range(len(features)):
        if not rows[row]:
            continue
        for i in range(sizes[0]):
            scaled = (features[row, columns[i]] - mean[i]) / std[i]
            x[i] = math.copysign(clip[i], scaled) if abs(scaled) > clip[i] else scaled
        start = 0
        for layer in range(len(sizes) - 1):
            width = sizes[layer + 1]
            for j in range(width):
                y[j] = packed[start + j]
            start += width
            for i in range(sizes[layer]):
                value = x[i] if layer == 0 else _activate(x[i], activation)
                if value != 0:
                    weights = packed[start : start + width]
                    for j in range(width):
                        y[j] += value * weights[j]
                start += width
            x, y = y, x
        for j in range(sizes[-1]):
            out = np.float64(x[j])
            if not math.isfinite(out):
                actions[row, j] = math.nan
            else:
                out = offset[j] + scale[j] * (math.tanh(out) if squash else out)
                actions[row, j] = min(max(out, low[j]), high[j])


@numba.njit(inline="always")
def _activate(value: np.float32, activation: int) -> np.float32:
    if activation == _TANH:
        return np.float32(math.tanh(np.float64(value)))
    if value < 0:
        return np.float32(math.expm1(np.float64(value)) if activation == _ELU else 0.0)
    return value
