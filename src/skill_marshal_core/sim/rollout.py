"""The rollout loop that every engine shares."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol, cast

import numpy as np

from skill_marshal_core.arrays import Array, namespace, place, to_host
from skill_marshal_core.composition.machine import PhaseMachine
from skill_marshal_core.composition.outcome import Outcomes
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.hands import hand_positions
from skill_marshal_core.sim.snapshots import NO_SNAPSHOTS, SavingWorld, Snapshots
from skill_marshal_core.tasks.driver import Driver, Sighted, Turn
from skill_marshal_core.tasks.geometry import norm
from skill_marshal_core.tasks.noise import EpisodeNoise


class Frame(NamedTuple):
    """What a world reports after a reset or a control step. Rows that were not stepped hold no meaning.

    Attributes:
        features: (n, width), laid out as the task lists them.
        reward: (n,)
        success: (n,) robosuite's flag at this step, or the task's `goal` if it has one.
        force: (n,) The largest force of one contact on a robot or its tool in any substep of the step, in newtons.
    """

    features: Array
    reward: Array
    success: Array
    force: Array


class World(Protocol):
    """A batch of simulations of one task. A simulator fault raises; it is never returned as a frame.

    A world should also keep `hands`: a list with each hand's position (n, 3), made anew by each reset and step.
    Without it, speed is measured only for the hands whose position the task lists as a feature.
    A world whose simulator can end an episode keeps `ended` (n,) in the same way.

    Attributes:
        poll: Control steps between looks at whether any episode still runs. A look waits for a GPU.
    """

    poll: int

    def reset(self, seeds: np.ndarray) -> Frame: ...

    def step(self, actions: Array, active: Array) -> Frame:
        """Advances the `active` rows. A row that is left out once is never stepped again before a reset."""


class CameraWorld(World, Protocol):
    """What a world adds for a task that has cameras."""

    def images(self, name: str, rows: np.ndarray) -> np.ndarray:
        """The image feature `name` of the numbered `rows` at the last reset or step, as `Images` describes it."""


class Moment(NamedTuple):
    """One control step, as a watcher sees it: the observation, the answer, and the frame that followed."""

    step: int
    active: Array
    observed: Array
    turn: Turn
    frame: Frame


Watcher = Callable[[Moment], None]


def rollout(
    world: World, driver: Driver, seeds: np.ndarray, stop_early: bool = True, watch: Watcher | None = None
) -> Episodes:
    """Runs one episode for each seed.

    Args:
        stop_early: Ends an episode once its outcome is settled, which under the `any` rule is at its
            first success. That shortens `reward` and `steps`, and never changes `success`.
        watch: Called after each control step. It may raise to stop the batch.
    """
    return Batch(world, driver, seeds, stop_early).finish(watch)


class Batch:
    """Episodes under way in one world.

    Attributes:
        snapshots: Those that `finish` took.
    """

    def __init__(self, world: World, driver: Driver, seeds: np.ndarray, stop_early: bool = True) -> None:
        """Resets the world, and starts one episode for each seed."""
        self._world, self._task, self._seeds = world, driver.task, np.asarray(seeds, np.int64)
        self._layout, self._frame = self._task.layout, world.reset(seeds)
        like = self._frame.features
        self._run, self._noise = driver.start(seeds, like), EpisodeNoise(self._task, seeds, like)
        if isinstance(self._run, Sighted):
            self._run.use_images(lambda name, rows: cast(CameraWorld, world).images(name, rows))
        self._hands = hand_positions(world, self._layout, like)
        self._outcomes = Outcomes(self._task, len(seeds), like, stop_early)
        self._reward, self._force, self._speed = (place(np.zeros(len(seeds)), like) for _ in range(3))
        self._steps, self._phase, self._last_phase, self._visited = (
            place(np.zeros(len(seeds), np.int64), like) for _ in range(4)
        )
        composition = getattr(driver, "composition", None)
        self._jumping_phases = len(composition.phases) if composition and composition.jumps else 0
        self._first_step: int | np.ndarray = 0
        self.snapshots = NO_SNAPSHOTS

    def resume(self, start: Snapshots) -> None:
        """Puts each episode where its snapshot was taken. That needs a `SavingWorld`, and a `Program` as the driver."""
        saved = start.arrays
        cast(SavingWorld, self._world).load(saved["world"], saved["steps"])
        cast(PhaseMachine, self._run).enter(saved["phase"], saved["steps"])
        self._noise.on_the_way.extend(saved["on_the_way"].swapaxes(0, 1))
        self._frame = self._frame._replace(features=saved["features"], success=saved["achieved"])
        self._hands, self._outcomes.success = list(saved["hands"].swapaxes(0, 1)), saved["success"]
        self._reward, self._force, self._speed = saved["reward"], saved["force"], saved["speed"]
        self._first_step, self._steps, self._phase = saved["steps"], saved["steps"], saved["phase"] - 1
        self._last_phase = self._phase
        if self._jumping_phases:  # No phase before a fork jumps.
            self._visited = (1 << saved["phase"]) - 1

    def finish(self, watch: Watcher | None = None, snapshot_at: Collection[int] = ()) -> Episodes:
        """Runs the episodes to their ends, and takes `snapshots` as they enter the phases in `snapshot_at`."""
        task, outcomes, taken = self._task, self._outcomes, []
        for step in range(task.horizon + 1):
            clock = self._first_step + step
            observed = self._noise.observe(self._frame.features, clock)
            turn = self._run.act(observed, outcomes.active)
            outcomes.update(clock, self._frame.success, turn, getattr(self._world, "ended", False))
            active = outcomes.active
            if step == task.horizon or (step % self._world.poll == 0 and not active.any()):
                break
            if snapshot_at:
                entering = np.flatnonzero(active & (turn.phase > self._phase))
                if rows := [row for row in entering if turn.phase[row] in snapshot_at]:
                    taken.append(self._snapshot(np.array(rows), turn.phase))
            self._advance(turn, active, clock)
            if watch:
                watch(Moment(step, active, observed, turn, self._frame))
        self.snapshots = Snapshots.join(taken)
        measured = (self._reward, self._steps, self._phase, self._force, self._speed * task.rate)
        last_phase = namespace(self._steps).where(outcomes.broken, turn.phase, self._last_phase)
        endings = (outcomes.broken, last_phase, self._visited, outcomes.cause)
        return Episodes(self._seeds, *map(to_host, (outcomes.success, *measured, *endings)))

    def _advance(self, turn: Turn, active: Array, clock: int | np.ndarray) -> None:
        xp = namespace(active)
        frame = self._world.step(self._noise.deliver(xp.where(active[:, None], turn.actions, 0.0), clock), active)
        self._steps, self._last_phase = self._steps + active, xp.where(active, turn.phase, self._last_phase)
        self._phase = xp.maximum(self._phase, self._last_phase)
        if self._jumping_phases:
            self._visited = self._visited | (active * 1 << turn.phase % self._jumping_phases)
        self._reward = self._reward + xp.where(active, frame.reward, 0.0)
        self._force = xp.maximum(self._force, xp.where(active, frame.force, 0.0))
        hands = hand_positions(self._world, self._layout, frame.features)
        for was, hand in zip(self._hands, hands, strict=True):
            self._speed = xp.maximum(self._speed, xp.where(active, norm(hand - was), 0.0))
        self._frame, self._hands = frame, hands

    def _snapshot(self, rows: np.ndarray, phase: np.ndarray) -> Snapshots:
        def stacked(arrays: Collection[np.ndarray]) -> np.ndarray:
            return np.stack(list(arrays), axis=1) if arrays else np.zeros((len(phase), 0, 0))

        arrays = {
            "seeds": self._seeds,
            "phase": phase,
            "steps": self._steps,
            "features": self._frame.features,
            "achieved": self._frame.success,
            "hands": stacked(self._hands),
            "on_the_way": stacked(self._noise.on_the_way),
            "success": self._outcomes.success,
            "reward": self._reward,
            "force": self._force,
            "speed": self._speed,
        }
        saved = {name: array[rows] for name, array in arrays.items()}
        return Snapshots({**saved, "world": cast(SavingWorld, self._world).save(rows)})
