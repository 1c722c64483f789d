"""Distils a scripted expert into a network with DAgger (Ross, Gordon and Bagnell, 2011)."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.contract import FORMAT, Contract
from skill_marshal_core.ecm.format import Ecm, encode_ecm, parse_ecm
from skill_marshal_core.schema import Document
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import Moment, rollout
from skill_marshal_core.tasks.driver import Driver

FIRST_TRAINING_SEED = 1 << 40
"""Far above the seeds that the paper's probes use, and below those that `certified` draws."""
MIN_INPUT_STD = 0.05
"""Keeps a feature that barely moves in training from magnifying noise."""


class Recipe(Document):
    """How a network is trained. It is stored in the ECM.

    Attributes:
        episodes: Episodes gathered in each round.
        rounds: The teacher drives the first, and the network the others, with the teacher labelling.
        updates: Gradient steps after each round.
    """

    features: tuple[str, ...]
    seed: int
    episodes: int = 32
    rounds: int = 4
    updates: int = 1500
    hidden: tuple[int, ...] = (256, 256)
    learning_rate: float = 1e-3
    batch: int = 256


def distil(teacher: Driver, recipe: Recipe, label: str) -> Ecm:
    """A network that imitates `teacher`, which must keep no state, through whole episodes of its task."""
    task = teacher.task
    torch.manual_seed(recipe.seed)
    world, columns = NativeWorld(task), task.layout.columns(recipe.features)
    sizes = [len(columns), *recipe.hidden, task.action_size]
    layers = torch.nn.ModuleList(torch.nn.Linear(a, b) for a, b in pairwise(sizes))
    contract = Contract(
        format=FORMAT,
        task=task.name,
        features=recipe.features,
        activation="relu",
        output="tanh",
        label=label,
        controller=task.controller.type,
        action_scale=task.controller.action_scale,
        frame=task.controller.frame,
        rate=task.rate,
        provenance={"method": "dagger", **recipe.model_dump(exclude={"features"})},
    )
    driver = teacher
    inputs, labels = np.empty((0, len(columns))), np.empty((0, task.action_size))
    for number in range(recipe.rounds):
        first = FIRST_TRAINING_SEED + (recipe.seed << 20) + number * recipe.episodes
        seen, wanted = _gather(world, driver, teacher, first + np.arange(recipe.episodes))
        inputs, labels = np.concatenate([inputs, seen[:, columns]]), np.concatenate([labels, wanted])
        if number == 0:
            mean, std = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), MIN_INPUT_STD)
        _fit(layers, torch.tensor((inputs - mean) / std).float(), torch.tensor(labels).float(), recipe)
        tensors = {f"layers.{name}": value.numpy() for name, value in layers.state_dict().items()}
        ecm = parse_ecm(encode_ecm(contract, {**tensors, "input_mean": mean, "input_std": std}))
        driver = Program(atomic(task), {"atomic": ecm})
    return ecm


def _gather(world: NativeWorld, driver: Driver, teacher: Driver, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features that `driver` meets, and what `teacher` would do with them."""
    seen: list[np.ndarray] = []

    def keep(moment: Moment) -> None:
        seen.append(moment.observed[moment.active])

    rollout(world, driver, seeds, watch=keep)
    features = np.concatenate(seen)
    everyone = np.ones(len(features), bool)
    return features, teacher.start(np.arange(len(features)), features).act(features, everyone).actions


def _fit(layers: torch.nn.ModuleList, inputs: torch.Tensor, labels: torch.Tensor, recipe: Recipe) -> None:
    optimiser = torch.optim.Adam(layers.parameters(), recipe.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, recipe.updates)
    for _ in range(recipe.updates):
        rows = torch.randint(len(inputs), (recipe.batch,))
        x = inputs[rows]
        for layer in layers[:-1]:
            x = layer(x).relu()
        optimiser.zero_grad()
        (layers[-1](x).tanh() - labels[rows]).square().mean().backward()
        optimiser.step()
        schedule.step()
