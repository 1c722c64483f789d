"""Fits a network to a teacher's actions on the states met so far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt

from skill_marshal_core.ecm.contract import Output
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.errors import BadArgumentError
from skill_marshal_core.schema import Document
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.training.camera_network import CameraNetwork
from skill_marshal_core.training.network import Network, optimiser
from skill_marshal_core.training.workbench import MAX_TRAINING_SEED

POOL_UPDATES = 100
"""The teacher labels this many batches in one call."""
HUBER_WIDTH = 0.05
"""Past this error in an action the loss is linear, so that a script's sudden switches do not drown its fine moves."""
CAMERA_SETTINGS = {"episodes": 24, "rounds": 5, "updates": 400, "learning_rate": 3e-3, "batch": 64, "jitter": 0.0}
"""What a `Recipe` has by default for a network that reads images, which cost more to gather and to learn from."""


class Recipe(Document):
    """The settings of a distillation. They are stored in the ECM.

    Attributes:
        episodes: Episodes gathered in each round.
        rounds: The teacher drives the first, and the network the others, with the teacher labelling.
        updates: Gradient steps after each round.
        jitter: Moves each state by up to this share of the difference of two others before the teacher labels it.
            That gives new examples at no cost in simulation, and keeps every linear relation between features.
            An image cannot be moved with its state, so a network that reads one needs 0.
        other_phases: The share of the examples that come from other skills' phases, so that each also works alone.
        plain: Textbook DAgger, with Adam, a tanh output and no whitening or jitter. It learns far more slowly.
    """

    features: tuple[str, ...] = Field(min_length=1)
    seed: int = Field(ge=0, le=MAX_TRAINING_SEED)
    episodes: PositiveInt = 32
    rounds: PositiveInt = 4
    updates: PositiveInt = 1500
    hidden: tuple[PositiveInt, ...] = (128, 128, 128)
    learning_rate: float = Field(4e-3, gt=0)
    batch: PositiveInt = 512
    jitter: float = Field(0.3, ge=0)
    other_phases: float = Field(0.5, ge=0, le=1)
    plain: bool = False


class Lesson(NamedTuple):
    """The teacher that one skill imitates, and the features that it reads.

    Attributes:
        start: An ECM to fine-tune, whose features then replace `features`.
        source: The teacher's name, for the record.
    """

    teacher: Driver
    features: tuple[str, ...]
    start: Ecm | None = None
    source: str = ""


class Pupil:
    """A network that is being distilled, and the states that its composition has met."""

    def __init__(self, lesson: Lesson, recipe: Recipe) -> None:
        task = lesson.teacher.task
        self._teacher, self._recipe = lesson.teacher, recipe
        sighted = task.images.keys() & (lesson.start.contract.features if lesson.start else lesson.features)
        kind = CameraNetwork if sighted else Network
        if lesson.start:
            self.network = kind.resume(task, lesson.start)
        else:
            output: Output = "tanh" if recipe.plain else "linear"
            self.network = kind(task, lesson.features, recipe.hidden, output=output)
        if sighted and recipe.jitter:
            raise BadArgumentError("jitter must be 0 for a network that reads images, which cannot be moved with it")
        self._pictures: list[torch.Tensor] = []
        self._states, self._own = torch.empty(0, task.layout.width), torch.empty(0, dtype=torch.bool)

    def study(self, states: np.ndarray, own: np.ndarray, pictures: Sequence[torch.Tensor] = ()) -> None:
        """Adds `states` (n, width), of which this skill met those that are `own`, and fits the network to all.

        Args:
            pictures: The images in those states, as the network's `shrink` gives them.
        """
        recipe, network, first = self._recipe, self.network, len(self._states) == 0
        kept = own | (recipe.other_phases > 0)
        self._states = torch.cat([self._states, torch.tensor(states[kept]).float()])
        self._own = torch.cat([self._own, torch.tensor(own[kept])])
        earlier = self._pictures or [each[:0] for each in pictures]
        self._pictures = [torch.cat([old, new[kept]]) for old, new in zip(earlier, pictures, strict=True)]
        if len(self._states) < 2:
            return
        if first:
            network.calibrate(self._states[:, network.columns].numpy(), whiten=not recipe.plain)
        descent = (torch.optim.Adam if recipe.plain else optimiser)(network.parameters(), recipe.learning_rate)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(descent, recipe.updates)
        for done in range(0, recipe.updates, POOL_UPDATES):
            drawn = self._draw(min(POOL_UPDATES, recipe.updates - done) * recipe.batch)
            pool = (drawn, *self._examples(drawn))
            for rows, batch, wanted in zip(*(each.split(recipe.batch) for each in pool), strict=True):
                descent.zero_grad()
                self._loss(network(batch, *(each[rows] for each in self._pictures)), wanted).backward()
                descent.step()
                schedule.step()

    def _examples(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        states, count = self._states[rows], len(rows)
        if not self._recipe.plain:
            # The cube keeps most moves small, where a script's tolerances are.
            reach = self._recipe.jitter * torch.rand(count, 1) ** 3
            states = states + reach * (states.roll(1, 0) - states.roll(2, 0))
        features = states.double().numpy()
        labels = self._teacher.start(np.arange(count), features).act(features, np.ones(count, bool)).actions
        return states[:, self.network.columns], torch.tensor(self.network.range.shrink(labels)).float()

    def _draw(self, count: int) -> torch.Tensor:
        own, others = self._own.nonzero()[:, 0], (~self._own).nonzero()[:, 0]
        if len(own) == 0 or len(others) == 0:
            return torch.randint(len(self._states), (count,))
        borrowed = torch.rand(count) < self._recipe.other_phases
        return torch.where(
            borrowed, others[torch.randint(len(others), (count,))], own[torch.randint(len(own), (count,))]
        )

    def _loss(self, raw: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """The error of outputs against the teacher's actions.

        An output that passes a saturated label is clipped to it, and so is no error.
        """
        if self.network.output == "tanh":
            return (raw.tanh() - wanted).square().mean()
        action = torch.where((wanted.abs() >= 1) & (raw * wanted > 1), wanted, raw)
        return torch.nn.functional.smooth_l1_loss(action, wanted, beta=HUBER_WIDTH)

    def state(self) -> dict[str, Any]:
        met = {"states": self._states, "own": self._own, "pictures": self._pictures}
        return {"network": self.network.state_dict(), **met}

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._states, self._own, self._pictures = state["states"], state["own"], state.get("pictures", [])
