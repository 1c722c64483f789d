"""A batch of episodes on the device.

Each episode's state lives in its row. A control step packs the live rows into the simulator's first
worlds, steps only those, and copies the result back, so a finished episode costs no physics.
"""

from __future__ import annotations

import numpy as np
import torch
import warp as wp

from skill_marshal_core.arrays import place, to_host
from skill_marshal_core.sim.engine import simulator_fault
from skill_marshal_core.sim.rollout import Frame
from skill_marshal_core.sim.scene.reader import FrameReader
from skill_marshal_core.sim.scene.store import draw_starts, load_scene
from skill_marshal_core.sim.seeding import variant_of
from skill_marshal_core.sim.warp.buffers import BLOW_UP, FULL, BufferFull, Buffers
from skill_marshal_core.sim.warp.simulator import MOST_WORLDS, Simulator
from skill_marshal_core.tasks.rules.base import State
from skill_marshal_core.tasks.spec import Task

_CARRIED = ("qpos", "qvel", "qacc_warmstart", "grips")
"""All that one control step hands to the next."""


class WarpWorld:
    """A batch of MuJoCo Warp simulations of one task.

    Make and use it inside `on_device`. Nothing may be scored before `check` or `blown_up` has been called.

    An overflow raises a step late. An episode that blows up is stepped no further, and the others go on.

    Attributes:
        capacity: The most episodes in a batch.
        rows: Each episode's state, by MuJoCo's names. A test may set it between steps.
        state: The part of that which the rules read.
        reader: What turns the state into frames.
        stepped: The number of worlds that the last control step simulated.
    """

    poll = 2

    def __init__(self, task: Task, buffers: Buffers, limit: int = MOST_WORLDS) -> None:
        self._task, self._scene = task, load_scene(task)
        self.reader = FrameReader(task, self._scene)
        self._simulator = simulator = Simulator(task, buffers, limit)
        self.capacity = simulator.capacity
        data, controller = simulator.data, simulator.controller
        self._worlds = {name: wp.to_torch(getattr(data, name)) for name in (*State._fields, "qacc_warmstart")}
        self._worlds["grips"] = wp.to_torch(controller.grips)
        self._worlds["peak_force"] = wp.to_torch(simulator.force.peaks)
        self._world_actions, self._world_starts = wp.to_torch(controller.actions), wp.to_torch(controller.starts)
        self._world_flags = wp.to_torch(data.overflow)

    @property
    def hands(self) -> list[torch.Tensor]:
        return self.reader.hands

    def reset(self, seeds: np.ndarray) -> Frame:
        """Starts the episode of each seed.

        Spare rows, which repeat the last seed and are never live, round the batch up to a size with a graph.
        """
        like, count = self._world_starts, len(seeds)
        self._seeds, self.stepped = seeds, self._simulator.round_up(count)
        padded = np.minimum(np.arange(self.stepped), count - 1)
        starts = draw_starts(self._task, self._scene, seeds)
        self._starts, self._fixtures = (place(each[padded], like) for each in starts)
        self._variants = place(np.array([variant_of(seed) for seed in seeds.tolist()])[padded], like)
        self.rows = {name: torch.zeros_like(worlds[: self.stepped]) for name, worlds in self._worlds.items()}
        self.rows["qpos"][:] = self._starts
        self.state = State(*(self.rows[name][:count] for name in State._fields))
        self._flags = torch.zeros_like(self._world_flags[: self.stepped])
        self._actions = torch.zeros_like(self._world_actions[: self.stepped])
        self._live = place(np.arange(self.stepped) < count, like)
        order = self._pack()
        self._simulator.forward(self.stepped)
        self._unpack(order)
        return self.reader.first(self.state)

    def step(self, actions: torch.Tensor, active: torch.Tensor) -> Frame:
        self._live[: len(active)] = active
        self._live &= self._flags == 0
        self._actions[: len(active)] = actions.clip(-1.0, 1.0)
        order = self._pack()
        # The one wait for the device. It comes last, so that all else is queued behind the step before.
        live, full = torch.stack([self._live.sum(), (self._flags & FULL).count_nonzero()]).tolist()
        if full:
            self.check()
        self.stepped = self._simulator.round_up(live)
        if live:
            self._simulator.step(self.stepped)
            self._unpack(order[: self.stepped])
        return self.reader.next(self.state)._replace(force=self.rows["peak_force"][: len(self._seeds)].clone())

    def check(self) -> None:
        """Raises if a live episode has overflowed a buffer or blown up."""
        if (rows := self.blown_up()).size:
            raise simulator_fault(self._seeds[rows[0]], "MuJoCo Warp flagged BADQACC, a blow-up")

    def blown_up(self) -> np.ndarray:
        """The rows whose frames mean nothing. Raises if a buffer has overflowed, which may be the cause."""
        flags = to_host(self._flags)
        if (full := np.flatnonzero(flags & FULL)).size:
            raise BufferFull(int(self._seeds[full[0]]), int(np.bitwise_or.reduce(flags)))
        return np.flatnonzero(flags)

    def _pack(self) -> torch.Tensor:
        """Loads the worlds, live rows first, and returns each world's row.

        A finished row that fills a spare world is put back at its start, where it can do no harm.
        """
        size = self.stepped
        order = torch.argsort(self._live.to(torch.uint8), descending=True, stable=True)[:size]
        live = self._live[order, None]
        starts = torch.index_select(self._starts, 0, order, out=self._world_starts[:size])
        for name in _CARRIED:
            self._worlds[name][:size] = torch.where(live, self.rows[name][order], starts if name == "qpos" else 0.0)
        self._world_actions[:size] = torch.where(live, self._actions[order], 0.0)
        self._world_flags.zero_()
        self._simulator.variants.assign(self._variants[order], self._fixtures[order])
        return order

    def _unpack(self, order: torch.Tensor) -> None:
        for name, rows in self.rows.items():
            rows.index_copy_(0, order, self._worlds[name][: len(order)])
        flags = self._world_flags[: len(order)] & (FULL | BLOW_UP)
        self._flags[order] |= torch.where(self._live[order], flags, 0)
