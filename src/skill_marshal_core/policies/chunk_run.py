"""Steps a batch of episodes with a planner, and keeps each one's state, history and planned actions."""

from __future__ import annotations

import functools
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from skill_marshal_core.arrays import Array, place, to_host
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.policies.background import Planning
from skill_marshal_core.policies.planner import Planner, Query
from skill_marshal_core.policies.surroundings import Surroundings, no_images


class _Asked(NamedTuple):
    """A plan that is on its way: its `position` among `plans`, and how many of its last actions will be `used`."""

    plans: Planning
    position: int
    used: int


@dataclass
class _Memory:
    states: list[np.ndarray]
    history: deque[np.ndarray] = field(default_factory=deque)
    frames: dict[str, deque[np.ndarray]] = field(default_factory=dict)
    planned: deque[np.ndarray] = field(default_factory=deque)
    asked: _Asked | None = None

    @property
    def covered(self) -> int:
        """The steps, from this one on, whose actions it has or has asked for."""
        return len(self.planned) + (self.asked.used if self.asked else 0)


class ChunkRun:
    """Asks the planner when an episode has `delay` actions left, and looks only at the images that it will read.

    A chunk's first action is meant for the step at which it was asked for. So its first `delay` are past when the old
    chunk runs out, and are dropped. A phase's first chunk is used whole, as the robot keeps still until it comes.
    """

    def __init__(
        self,
        ecm: Ecm,
        planner: Planner,
        columns: np.ndarray,
        surroundings: Surroundings | None = None,
        hold: np.ndarray | None = None,
    ) -> None:
        """Prepares to run a phase.

        Args:
            surroundings: Without them there are no images, and every query has seed 0 and step 0.
            hold: The action that keeps the robot still, with NaN for a value that repeats the last. Where that gives
                no action, as at an episode's start, the first step itself waits for the plan.
        """
        assert ecm.stepping
        self._ecm, self._planner, self._columns, self._surroundings = ecm, planner, columns, surroundings
        self._stepping, self._delay, self._hold = ecm.stepping, ecm.contract.delay or 0, hold
        self._memories: dict[int, _Memory] = {}

    def forget(self, rows: Array) -> None:
        """Clears the state, the history and the planned actions of the `rows` that are true."""
        for row in np.flatnonzero(to_host(rows)):
            self._memories.pop(row, None)

    def act(self, features: Array, rows: Array, actions: Array) -> None:
        """Writes the actions of the `rows` that are true, and moves their memories on by one step."""
        ecm, memories, chosen = self._ecm, self._memories, np.flatnonzero(to_host(rows))
        if not len(chosen):
            return
        with np.errstate(all="ignore"):
            inputs = (to_host(features[rows])[:, self._columns] - ecm.input_mean) / ecm.input_std
            for row, seen in zip(chosen, inputs.clip(-ecm.input_clip, ecm.input_clip), strict=True):
                if row not in memories:
                    memories[row] = _Memory(self._planner.first_states())
                self._remember(memories[row].history, seen, self._stepping.history)
                self._take_if_due(memories[row])
            self._look([row for row in chosen if memories[row].covered < self._delay + self._stepping.frames])
            self._ask([row for row in chosen if memories[row].covered <= self._delay])
        actions[rows] = place(np.array([memories[row].planned.popleft() for row in chosen]), actions)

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

    def _ask(self, rows: list[int]) -> None:
        if not rows:
            return
        planning = functools.partial(self._planner.plan, [self._query(row) for row in rows])
        background = self._surroundings.background if self._surroundings else None
        may_be_late = self._delay or self._ecm.external
        plans = background.start(planning) if background and may_be_late else functools.cache(planning)
        for position, row in enumerate(rows):
            memory = self._memories[row]
            memory.asked = _Asked(plans, position, self._stepping.chunk - len(memory.planned))
            if not memory.planned:
                memory.planned.extend(self._waiting(row))
            self._take_if_due(memory)

    def _waiting(self, row: int) -> list[np.ndarray]:
        """The actions until a phase's first chunk comes."""
        if self._hold is None or self._surroundings is None or self._surroundings.previous is None:
            return []
        action = np.where(np.isnan(self._hold), self._surroundings.previous[row], self._hold)
        return [] if np.isnan(action).any() else [action] * self._delay

    def _take_if_due(self, memory: _Memory) -> None:
        if memory.planned or memory.asked is None:
            return
        ecm, (plans, position, used), memory.asked = self._ecm, memory.asked, None
        plan = plans()[position]
        raw = np.array(plan.actions[: self._stepping.chunk][-used:], float)
        scaled = ecm.output_offset + ecm.output_scale * (np.tanh(raw) if ecm.contract.output == "tanh" else raw)
        memory.planned.extend(np.where(np.isfinite(raw), scaled.clip(ecm.output_min, ecm.output_max), np.nan))
        memory.states = list(plan.states)

    def _query(self, row: int) -> Query:
        memory, around = self._memories[row], self._surroundings
        images = {name: np.array(frames) for name, frames in memory.frames.items()}
        seed, step = (int(around.seeds[row]), int(around.steps[row])) if around else (0, 0)
        return Query(np.array(memory.history), images, memory.states, seed, step)
