"""Steps a batch of episodes with a planner, and keeps each one's state, history and planned actions."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from skill_marshal_core.arrays import Array, place, to_host
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.policies.planner import Planner, Query
from skill_marshal_core.policies.surroundings import Surroundings, no_images


@dataclass
class _Memory:
    states: list[np.ndarray]
    history: deque[np.ndarray] = field(default_factory=deque)
    frames: dict[str, deque[np.ndarray]] = field(default_factory=dict)
    planned: deque[np.ndarray] = field(default_factory=deque)


class ChunkRun:
    """Asks the planner for the episodes whose actions have run out, and looks only at the images that it will read."""

    def __init__(
        self, ecm: Ecm, planner: Planner, columns: np.ndarray, surroundings: Surroundings | None = None
    ) -> None:
        """Without `surroundings` there are no images, and every query has seed 0 and step 0."""
        assert ecm.stepping
        self._ecm, self._planner, self._columns, self._surroundings = ecm, planner, columns, surroundings
        self._stepping = ecm.stepping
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
            for row, seen in zip(chosen, inputs.clip(-ecm.input_clip, ecm.input_clip), strict=True):
                if row not in self._memories:
                    self._memories[row] = _Memory(self._planner.first_states())
                self._remember(self._memories[row].history, seen, self._stepping.history)
            self._look([row for row in chosen if len(self._memories[row].planned) < self._stepping.frames])
            self._plan([row for row in chosen if not self._memories[row].planned])
            raw = np.array([self._memories[row].planned.popleft() for row in chosen], float)
            scaled = ecm.output_offset + ecm.output_scale * (np.tanh(raw) if ecm.contract.output == "tanh" else raw)
        actions[rows] = place(np.where(np.isfinite(raw), scaled.clip(ecm.output_min, ecm.output_max), np.nan), actions)

    def _remember(self, past: deque[np.ndarray], newest: np.ndarray, length: int) -> None:
        if not past:
            past.extend([newest if self._stepping.history_fill == "first" else np.zeros_like(newest)] * length)
        past.append(newest)
        past.popleft()

    def _look(self, rows: list[int]) -> None:
        contract, images = self._ecm.contract, self._surroundings.images if self._surroundings else no_images
        for name in contract.image_features if rows else ():
            for row, picture in zip(rows, images(name, np.array(rows)), strict=True):
                past = self._memories[row].frames.setdefault(name, deque())
                self._remember(past, picture[::-1] if contract.image_flip else picture, self._stepping.frames)

    def _plan(self, rows: list[int]) -> None:
        if not rows:
            return
        for row, plan in zip(rows, self._planner.plan([self._query(row) for row in rows]), strict=True):
            memory = self._memories[row]
            memory.states = list(plan.states)
            memory.planned.extend(plan.actions[: self._stepping.chunk])

    def _query(self, row: int) -> Query:
        memory, around = self._memories[row], self._surroundings
        images = {name: np.array(frames) for name, frames in memory.frames.items()}
        seed, step = (int(around.seeds[row]), int(around.steps[row])) if around else (0, 0)
        return Query(np.array(memory.history), images, memory.states, seed, step)
