"""Builds the programs that drive a benchmark's episodes."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic, load_composition
from skill_marshal_core.ecm.contract import FORMAT, Contract
from skill_marshal_core.ecm.format import Ecm, encode_ecm, load_ecm, parse_ecm
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.tasks.spec import Task

UNTRAINED = "untrained"
HIDDEN = (256, 256)
WRIST = {"robot0_eye_in_hand": (84, 84)}
CHUNKS = (1, 10)


def workload(name: str) -> Program:
    """A shipped composition on its shipped skills."""
    composition = load_composition(name)
    return Program(composition, {skill: load_ecm(shipped_skill(skill)) for skill in composition.skills})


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
    """A program in which `random_network` drives the whole episode."""
    return Program(atomic(task, UNTRAINED), {UNTRAINED: random_network(task)})


def by_camera(task: Task, chunk: int) -> Program:
    """A program in which an untrained CNN reads the task's cameras, or else `WRIST`, once in `chunk` steps."""
    from skill_marshal_core.bench.camera_network import camera_network

    task = task.changed(cameras=task.cameras or WRIST)
    return Program(atomic(task, UNTRAINED), {UNTRAINED: camera_network(task, chunk)})
