"""The interface of a network that gives a chunk of actions at a time, wherever it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skill_marshal_core.ecm.format import Ecm


class Query(NamedTuple):
    """What one episode asks a planner.

    Attributes:
        history: (history, inputs) The normalised state features, the oldest first.
        images: The bytes (frames, height, width, 3) of each image feature, the way up that the network takes them.
        states: The recurrent states that its last plan in this phase left.
        seed: The episode's.
        step: The control steps that the episode has behind it. A network that samples is seeded from the two.
    """

    history: np.ndarray
    images: dict[str, np.ndarray]
    states: list[np.ndarray]
    seed: int
    step: int

    def inputs(self, ecm: Ecm) -> dict[str, np.ndarray]:
        """Each input (history, ...) of an external network: an image's bytes, or state features in float32."""
        assert ecm.external
        names = ecm.contract.state_features
        ends = np.cumsum([ecm.external.sizes[name] for name in names], dtype=int)
        states = np.split(self.history.astype(np.float32), ends, axis=1)
        seen = dict(zip(names, states, strict=False)) | self.images
        return {key: np.hstack([seen[name] for name in taken]) for key, taken in ecm.external.inputs.items()}


class Plan(NamedTuple):
    """A planner's answer: actions (at least the ECM's chunk, actions), and the next recurrent states."""

    actions: np.ndarray
    states: Sequence[np.ndarray] = ()


class Planner(ABC):
    """Plans for any number of episodes, and remembers none. Thread-safe. Making one starts and reaches nothing.

    A kind is registered in `policies/kinds.py`.

    Attributes:
        batch: How many episodes it takes to keep it busy.
        shared: Others, such as a robot, may be using it, so nothing is run on it before anyone asks.
        pinned: It gives the same plan for the same query. Otherwise its probes are never cached.
    """

    batch = 1
    shared = False
    pinned = True

    @abstractmethod
    def plan(self, queries: Sequence[Query]) -> list[Plan]:
        """One plan for each query.

        Raises:
            MarshalError: The network could not be asked. That is an error of the probe, never a failed episode.
        """

    def first_states(self) -> list[np.ndarray]:
        """The recurrent states at the start of a phase."""
        return []

    def verify(self) -> None:  # noqa: B027
        """Raises a `MarshalError` unless it can run here, and is still the network that its ECM describes.

        It is called before and after each batch of a probe, and before each episode on a robot.
        """

    def software(self) -> dict[str, str]:
        """The versions of what runs it outside this process, for the evidence and the probe cache's key."""
        return {}
