"""What drives a benchmark's episodes."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from skill_marshal_core.arrays import Array
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic, load_composition
from skill_marshal_core.ecm.contract import FORMAT, Contract
from skill_marshal_core.ecm.format import Ecm, encode_ecm, load_ecm, parse_ecm
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import shipped_names
from skill_marshal_core.tasks.driver import Driver, Run, Turn
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.spec import Task, load_task

UNTRAINED = "untrained"
HIDDEN = (256, 256)
"""The size of the shipped networks."""


def workload(name: str) -> Driver:
    """A shipped task's composition on its shipped skills or, where it has none, `ExpertAndNetwork`."""
    if name in shipped_names("compositions"):
        composition = load_composition(name)
        files = {skill: shipped("skills", f"{skill}.safetensors") for skill in composition.skills}
        if all(file.is_file() for file in files.values()):
            return Program(composition, {skill: load_ecm(file) for skill, file in files.items()})
    return ExpertAndNetwork(load_task(name))


def random_network(task: Task, seed: int = 0) -> Ecm:
    """An untrained ECM that reads each of the task's features once."""
    features = tuple(name for name in task.features if not name.endswith("-state"))
    rng, tensors = np.random.default_rng(seed), {}
    for number, (inputs, outputs) in enumerate(
        pairwise([len(task.layout.columns(features)), *HIDDEN, task.action_size])
    ):
        tensors[f"layers.{number}.weight"] = rng.normal(0, inputs**-0.5, (outputs, inputs))
        tensors[f"layers.{number}.bias"] = np.zeros(outputs)
    contract = Contract(format=FORMAT, task=task.name, features=features, activation="relu", output="tanh")
    return parse_ecm(encode_ecm(contract, tensors))


def untrained(task: Task) -> Program:
    """`random_network` driving alone."""
    return Program(atomic(task, UNTRAINED), {UNTRAINED: random_network(task)})


class ExpertAndNetwork:
    """Pays for a network and the phase machine at every step, but follows the expert into grasps and contacts."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._expert, self._network = Expert(task), untrained(task)

    def start(self, seeds: np.ndarray, like: Array) -> Run:
        return _Both(self._expert.start(seeds, like), self._network.start(seeds, like))


@dataclass(frozen=True)
class _Both:
    followed: Run
    ignored: Run

    def act(self, features: Array, active: Array) -> Turn:
        self.ignored.act(features, active)
        return self.followed.act(features, active)
