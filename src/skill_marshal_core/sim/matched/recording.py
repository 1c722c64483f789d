"""Records the states and frames of a batched world, where its arrays live."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from skill_marshal_core.arrays import Array, as_float, namespace, place, to_host
from skill_marshal_core.sim.rollout import Frame

MAX_VALUES = 1 << 25
"""The most numbers on one tape. Episodes too long or too many for that keep their last steps."""
_FEWEST_LINES = 4


class Trajectory(NamedTuple):
    """The states of one episode, from the one after `first_step` control steps to its last. Each has a row."""

    first_step: int
    qpos: np.ndarray
    qvel: np.ndarray
    qacc: np.ndarray
    features: np.ndarray
    success: np.ndarray


class _Tape:
    """Holds the latest lines of some rows of a batch, each in a ring."""

    def __init__(self, rows: np.ndarray, most: int, like: Array) -> None:
        self._rows, self._own = place(rows, like), place(np.arange(len(rows)), like)
        self._depth = max(min(most, MAX_VALUES // (max(len(rows), 1) * like.shape[1])), _FEWEST_LINES)
        shape = (self._depth, len(rows), like.shape[1])
        self._lines = np.zeros(shape) if isinstance(like, np.ndarray) else like.new_zeros(shape)
        self._counts = place(np.zeros(len(rows), np.int64), like)

    def append(self, lines: Array, active: Array) -> None:
        live, where = active[self._rows], (self._counts % self._depth, self._own)
        self._lines[where] = namespace(lines).where(live[:, None], lines[self._rows], self._lines[where])
        self._counts = self._counts + live

    def read(self, number: int) -> tuple[int, np.ndarray]:
        """How many lines of its row `number` have been dropped, and the rest."""
        count = int(self._counts[number])
        dropped = max(count - self._depth, 0)
        return dropped, to_host(self._lines[:, number])[np.arange(dropped, count) % self._depth]

    def last(self) -> np.ndarray:
        """The last line of every row."""
        return to_host(self._lines[(self._counts - 1) % self._depth, self._own])


class RecordedWorld:
    """A batched world that keeps the trajectories of one batch.

    Attributes:
        due: The rows that are sure to be checked.
        spare: Whether all other rows are kept whole too, since any may be the first to end its way. Otherwise only
            their last steps are.
    """

    def __init__(self, world: Any, horizon: int, due: np.ndarray, spare: bool) -> None:
        self._world, self._horizon, self.due, self.spare = world, horizon, due.tolist(), spare
        self.poll: int = world.poll

    def __getattr__(self, name: str) -> Any:
        return getattr(self._world, name)

    def reset(self, seeds: np.ndarray) -> Frame:
        self._frame: Frame = self._world.reset(seeds)
        self._begin(np.zeros(len(seeds), np.int64))
        return self._frame

    def load(self, saved: np.ndarray, steps: np.ndarray) -> None:
        """See `SavingWorld`. The trajectories begin anew, with a state whose frame is not known."""
        self._world.load(saved, steps)
        self._begin(steps)

    def step(self, actions: Array, active: Array) -> Frame:
        self._frame = self._world.step(actions, active)
        self._append(self._lines(), active)
        return self._frame

    def trajectory(self, row: int) -> Trajectory:
        tape, number = (self._tapes[0], self.due.index(row)) if row in self.due else (self._tapes[1], row)
        dropped, lines = tape.read(number)
        return self._split(int(self._first_steps[row]) + dropped, lines)

    def last_states(self) -> Trajectory:
        """The state in which each episode ended, with a row for each."""
        return self._split(0, self._tapes[1].last())

    def _split(self, first_step: int, lines: np.ndarray) -> Trajectory:
        qpos, qvel, qacc, features, success = np.split(
            lines, np.cumsum([part.shape[1] for part in self._parts()[:-1]]), axis=1
        )
        return Trajectory(first_step, qpos, qvel, qacc, features, success[:, 0] > 0)

    def _begin(self, steps: np.ndarray) -> None:
        lines, self._first_steps = self._lines(), steps
        self._tapes = (
            _Tape(np.array(self.due, np.int64), self._horizon + 1, lines),
            _Tape(np.arange(len(steps)), self._horizon + 1 if self.spare else _FEWEST_LINES, lines),
        )
        self._append(lines, place(np.ones(len(steps), bool), lines))

    def _append(self, lines: Array, active: Array) -> None:
        for tape in self._tapes:
            tape.append(lines, active)

    def _parts(self) -> list[Array]:
        state, frame = self._world.state, self._frame
        return [state.qpos, state.qvel, state.qacc, frame.features, as_float(frame.success, frame.features)[:, None]]

    def _lines(self) -> Array:
        return namespace(self._frame.features).concatenate(self._parts(), axis=1)
