"""The rollout loop that every engine shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from skill_marshal_core.arrays import Array, namespace, place, to_host
from skill_marshal_core.composition.outcome import Outcomes
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.hands import hand_positions
from skill_marshal_core.tasks.driver import Driver, Turn
from skill_marshal_core.tasks.geometry import norm
from skill_marshal_core.tasks.noise import EpisodeNoise


class Frame(NamedTuple):
    """What a world reports after a reset or a control step. Rows that were not stepped hold no meaning.

    Attributes:
        features: (n, width), laid out as the task lists them.
        reward: (n,)
        success: (n,) robosuite's flag at this step.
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

    Attributes:
        poll: Control steps between looks at whether any episode still runs. A look waits for a GPU.
    """

    poll: int

    def reset(self, seeds: np.ndarray) -> Frame: ...

    def step(self, actions: Array, active: Array) -> Frame:
        """Advances the `active` rows. A row that is left out once is never stepped again before a reset."""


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
    task = driver.task
    frame = world.reset(seeds)
    like = frame.features
    xp, run, noise = namespace(like), driver.start(seeds, like), EpisodeNoise(task, seeds, like)
    layout = task.layout
    hands = hand_positions(world, layout, like)
    outcomes = Outcomes(task, len(seeds), like, stop_early)
    reward, force, speed = (place(np.zeros(len(seeds)), like) for _ in range(3))
    steps, phase = (place(np.zeros(len(seeds), np.int64), like) for _ in range(2))

    for step in range(task.horizon + 1):
        observed = noise.observe(frame.features, step)
        turn = run.act(observed, outcomes.active)
        outcomes.update(step, frame.success, turn)
        active = outcomes.active
        if step == task.horizon or (step % world.poll == 0 and not active.any()):
            break
        frame = world.step(noise.deliver(xp.where(active[:, None], turn.actions, 0.0), step), active)
        steps, phase = steps + active, xp.where(active, turn.phase, phase)
        reward = reward + xp.where(active, frame.reward, 0.0)
        force = xp.maximum(force, xp.where(active, frame.force, 0.0))
        before, hands = hands, hand_positions(world, layout, frame.features)
        for was, hand in zip(before, hands, strict=True):
            speed = xp.maximum(speed, xp.where(active, norm(hand - was), 0.0))
        if watch:
            watch(Moment(step, active, observed, turn, frame))

    columns = (outcomes.success, reward, steps, phase, force, speed * task.rate, outcomes.broken)
    return Episodes(np.asarray(seeds, np.int64), *(to_host(column) for column in columns))
