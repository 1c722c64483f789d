"""The planner of a LeRobot checkpoint, and the models that a process keeps loaded."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.lerobot import LeRobotTerms
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import file_digest, open_file
from skill_marshal_core.policies.lerobot.checkpoint import Checkpoint
from skill_marshal_core.policies.lerobot.model import RUNTIME, Model, Row, shape_here
from skill_marshal_core.policies.planner import Plan, Planner, Query
from skill_marshal_core.runtimes.setting import interpreter
from skill_marshal_core.text import printable

KEPT_MODELS = 4
"""A model stays loaded while a planner uses it. Beyond that, only the last few that were asked for do."""


class _Slot:
    """The place of one ECM's model. Loading it holds up no other's."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.model: Model | None = None


_SLOTS: weakref.WeakValueDictionary[object, _Slot] = weakref.WeakValueDictionary()
_KEPT: deque[_Slot] = deque(maxlen=KEPT_MODELS)
_SLOTS_LOCK = threading.Lock()


def _slot(key: object) -> _Slot:
    with _SLOTS_LOCK:
        slot = _SLOTS.setdefault(key, _Slot())
        if slot in _KEPT:
            _KEPT.remove(slot)
        _KEPT.append(slot)
    return slot


def noise_seed(seed: int, step: int) -> int:
    """What `torch.manual_seed` takes, to give the noise of the plan at a `step` of the episode of `seed`."""
    return int(np.random.SeedSequence([seed, step]).generate_state(1)[0])


class LeRobotPlanner(Planner):
    """Plans in the runtime `lerobot`. The model loads when it is first needed, and again if its process has ended."""

    def __init__(self, ecm: Ecm) -> None:
        self._ecm, self._terms = ecm, cast(LeRobotTerms, ecm.external)
        self._shape, self._slot = shape_here(), cast(_Slot | None, None)
        self.batch = max(self._shape.rows * self._shape.lanes, 2)  # More than 1, so that workers share one model.

    def plan(self, queries: Sequence[Query]) -> list[Plan]:
        chunks = self.model().plan([self.row(query) for query in queries])
        if self._terms.ensemble is None:
            return [Plan(chunk) for chunk in chunks]
        return [_ensemble(*each, self._terms.ensemble) for each in zip(chunks, queries, strict=True)]

    def verify(self) -> None:
        self.model()

    def software(self) -> dict[str, str]:
        return self.model().software

    def row(self, query: Query) -> Row:
        """A query, under the names of the checkpoint's inputs."""
        return Row(query.inputs(self._ecm), noise_seed(query.seed, query.step))

    def model(self) -> Model:
        """The loaded model.

        Raises:
            MarshalError: There is no runtime, or the checkpoint is damaged, unsafe or does not fit its ECM.
        """
        if self._slot is None:
            self._slot = _slot((self._ecm.id, interpreter(RUNTIME), self._shape))
        with self._slot.lock:
            if self._slot.model is None or not self._slot.model.process.alive:
                self._slot.model = self._load()
            return self._slot.model

    def _load(self) -> Model:
        ecm, terms, images = self._ecm, self._terms, self._ecm.contract.images or {}
        source = f"the LeRobot checkpoint of ECM {ecm.id[:12]}"
        checkpoint = Checkpoint(_whole_files(ecm, source), source)
        checkpoint.check_fits(terms, images)
        rng = np.random.default_rng(0)
        frames = {name: rng.integers(0, 256, (terms.history, *each.shape), np.uint8) for name, each in images.items()}
        example = self.row(Query(rng.normal(size=(terms.history, terms.input_size)), frames, [], 0, 0))
        return Model(checkpoint, terms, example, self._shape)


def _whole_files(ecm: Ecm, source: str) -> Mapping[str, Path]:
    """The path of each pinned file, once its digest is found right."""
    for name, pinned in (ecm.contract.files or {}).items():
        with open_file(ecm.file(name)) as stream:
            if file_digest(stream) != pinned.sha256:
                cause = f"{source}: its file '{name}' at {ecm.file(name)} is damaged or cut short"
                raise MarshalError(Code.BAD_FILE, printable(cause))
    return {name: ecm.file(name) for name in ecm.contract.files or ()}


def _ensemble(chunk: np.ndarray, query: Query, coefficient: float) -> Plan:
    """ACT's temporal ensemble: of the actions planned for a step, the i-th oldest weighs `exp(-coefficient * i)`.

    Its states are, for each coming step, the weighted sum of those actions, the sum of the weights, and their number.
    """
    sums, weights, counts = query.states or (np.zeros(chunk.shape), *np.zeros((2, len(chunk), 1)))
    weight = np.exp(-coefficient * counts)
    states = [sums + weight * chunk, weights + weight, counts + 1]
    return Plan(states[0][:1] / states[1][:1], [np.vstack([each[1:], np.zeros_like(each[:1])]) for each in states])
