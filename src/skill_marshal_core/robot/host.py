"""The process that holds one large ECM for the scheduler. Its standard input is a connection to `hosting.py`."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.errors import as_marshal_error
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.policies.kinds import planner_for
from skill_marshal_core.policies.planner import Plan, Planner, Query
from skill_marshal_core.robot.hosting import HostedTerms


class _PlainPlanner(Planner):
    """Runs a plain network with all of its scaling, since any other order of operations could change a last bit."""

    def __init__(self, ecm: Ecm) -> None:
        from skill_marshal_core.policies.policy import Policy

        self._policy, self._size = Policy(ecm, np.arange(ecm.input_size)), ecm.action_size
        self._act(np.zeros((1, ecm.input_size)))

    def plan(self, queries: Sequence[Query]) -> list[Plan]:
        return [Plan(self._act(query.history)) for query in queries]

    def _act(self, features: np.ndarray) -> np.ndarray:
        actions = np.zeros((1, self._size))
        self._policy.act(features, np.ones(1, bool), actions)
        return actions


def _split(ecm: Ecm) -> tuple[dict[str, Any], Planner]:
    """The fields of the ECM that the scheduler keeps, and the planner that stays here."""
    ecm = dataclasses.replace(ecm, content=b"")
    terms = {"inputs": {"all": ecm.contract.features}, "sizes": {}, "action_size": ecm.action_size}
    fields = {**vars(ecm), "layers": (), "graph": None}
    if (planner := planner_for(ecm)) is not None and (steps := ecm.stepping) is not None:
        terms |= {**steps.model_dump(include={"history", "history_fill", "chunk"}), "most_frames": steps.frames}
    else:
        planner, fields["contract"] = _PlainPlanner(ecm), ecm.contract.model_copy(update={"output": "linear"})
        neutral = {"input_mean": 0, "input_std": 1, "input_clip": np.inf, "output_scale": 1, "output_offset": -0.0}
        fields |= {name: np.full_like(fields[name], value) for name, value in neutral.items()}
    return {**fields, "external": HostedTerms.model_validate(terms)}, planner


def _serve(pipe: Connection) -> None:
    folder, ecm_id = pipe.recv()
    try:
        fields, planner = _split(ObjectStore(folder).ecm(ecm_id))
    except Exception as error:
        pipe.send(as_marshal_error(error))
        return
    gc.freeze()
    pipe.send((fields, planner.first_states()))
    while True:
        pipe.send(planner.plan(pipe.recv()))


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(0))
