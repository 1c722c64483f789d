"""Runs an ONNX policy over a batch of episodes, and keeps each one's state, history and planned actions."""

from __future__ import annotations

import logging
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from skill_marshal_core.arrays import Array, place, to_host
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.graph import Graph
from skill_marshal_core.errors import MarshalError

_LOG = logging.getLogger("skill_marshal.policy")


@dataclass
class _Memory:
    history: deque[np.ndarray]
    states: list[np.ndarray]
    planned: deque[np.ndarray] = field(default_factory=deque)


class GraphRun:
    """Runs the graph once for each row, on the host, so that no row's action depends on the batch."""

    def __init__(self, ecm: Ecm, graph: Graph, columns: np.ndarray) -> None:
        self._ecm, self._graph, self._columns = ecm, graph, columns
        self._memories: dict[int, _Memory] = {}

    def forget(self, rows: Array) -> None:
        """Clears the state, the history and the planned actions of the `rows` that are true."""
        for row in np.flatnonzero(to_host(rows)):
            self._memories.pop(row, None)

    def act(self, features: Array, rows: Array, actions: Array) -> None:
        """Writes the actions of the `rows` that are true, and moves their memories on by one step."""
        ecm, chosen = self._ecm, np.flatnonzero(to_host(rows))
        if not len(chosen):
            return
        with np.errstate(all="ignore"):
            inputs = (to_host(features[rows])[:, self._columns] - ecm.input_mean) / ecm.input_std
            inputs = inputs.clip(-ecm.input_clip, ecm.input_clip)
            raw = np.array([self._next(row, seen) for row, seen in zip(chosen, inputs, strict=True)], float)
            scaled = ecm.output_offset + ecm.output_scale * (np.tanh(raw) if ecm.contract.output == "tanh" else raw)
        actions[rows] = place(np.where(np.isfinite(raw), scaled.clip(ecm.output_min, ecm.output_max), np.nan), actions)

    def _next(self, row: int, seen: np.ndarray) -> np.ndarray:
        wiring = self._graph.wiring
        if row not in self._memories:
            filler = seen if wiring.history_fill == "first" else np.zeros_like(seen)
            self._memories[row] = _Memory(deque([filler] * wiring.history, wiring.history), self._graph.first_states())
        memory = self._memories[row]
        memory.history.append(seen)
        if not memory.planned:
            try:
                chunk, memory.states = self._graph.run(np.array(memory.history), memory.states)
            except MarshalError as error:
                _LOG.error("%s", error)
                return np.full(wiring.action_size, np.nan)
            memory.planned.extend(chunk)
        return memory.planned.popleft()
