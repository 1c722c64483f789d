"""Runs a large ECM in a process of its own, for the scheduler.

Reading weights, opening an ONNX session and freeing either each hold Python's lock for longer than a control period,
so no thread of the scheduler may do them. `host.py` is the process.
"""

from __future__ import annotations

import multiprocessing
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from skill_marshal_core.ecm.external import External
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.reader import seconds_to_read, start_module
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.kinds import PLANNERS
from skill_marshal_core.policies.planner import Plan, Planner, Query

_POLL_SECONDS = 0.05
_PLAN_SECONDS = 60
"""When a process that gives no plan is ended. An episode gives up on it long before."""


class HostedTerms(External):
    """The history and the chunks of a hosted network."""

    most_frames: int = 1

    @property
    def frames(self) -> int:
        return self.most_frames


class _Process:
    """One run of the host. It ends with this object, and nobody waits while its memory is freed."""

    def __init__(self, source: str) -> None:
        self._source, (self._pipe, theirs) = source, multiprocessing.Pipe()
        with theirs:
            self.child = start_module("skill_marshal_core.robot.host", theirs.fileno())
        threading.Thread(target=self.child.wait, daemon=True).start()
        self._end = weakref.finalize(self, self.child.kill)

    @property
    def alive(self) -> bool:
        return self._end.alive and self.child.returncode is None

    def ask(self, request: object, seconds: float, checkpoint: Callable[[], None] = lambda: None) -> Any:
        deadline = time.monotonic() + seconds
        try:
            self._pipe.send(request)
            while not self._pipe.poll(_POLL_SECONDS):
                checkpoint()
                if time.monotonic() > deadline:
                    raise MarshalError(Code.UNAVAILABLE, f"{self._source} gave no answer within {seconds:g} s")
            reply = self._pipe.recv()
        except BaseException as error:
            self._end()
            if isinstance(error, EOFError | OSError):
                raise MarshalError(Code.UNAVAILABLE, f"{self._source} stopped the process that ran it") from None
            raise
        if isinstance(reply, MarshalError):
            raise reply
        return reply


class HostPlanner(Planner):
    """Passes each query to the process that holds the network. `verify` replaces a process that has died."""

    def __init__(self, folder: Path, ecm_id: str) -> None:
        self._folder, self._id, self._lock = folder.absolute(), ecm_id, threading.Lock()
        self._process: _Process
        self._states: list[np.ndarray]

    @property
    def pid(self) -> int:
        return self._process.child.pid

    def start(self, checkpoint: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """Loads the network in a new process, and returns the fields of its ECM without the weights."""
        seconds, process = seconds_to_read((self._folder / self._id).stat().st_size), _Process(f"ECM {self._id[:12]}")
        fields, self._states = process.ask((self._folder, self._id), seconds, checkpoint)
        self._process = process
        return dict(fields)

    def first_states(self) -> list[np.ndarray]:
        return list(self._states)

    def plan(self, queries: Sequence[Query]) -> list[Plan]:
        with self._lock:
            return list(self._process.ask(queries, _PLAN_SECONDS))

    def verify(self) -> None:
        with self._lock:
            if not self._process.alive:
                self.start()


@dataclass(frozen=True, eq=False)
class HostedEcm(Ecm):
    """Stands for an ECM whose weights are in another process, and gives the same actions to the last bit."""

    planner: HostPlanner = field(kw_only=True, repr=False)


def host(folder: Path, ecm_id: str, checkpoint: Callable[[], None]) -> HostedEcm:
    """Loads an ECM from the store in `folder`. Its process ends once nothing uses it.

    Args:
        checkpoint: Is called now and then, and raises to break the load off.
    """
    planner = HostPlanner(folder, ecm_id)
    return HostedEcm(**planner.start(checkpoint), planner=planner)


def _planner_of(ecm: Ecm) -> Planner:
    assert isinstance(ecm, HostedEcm)
    return ecm.planner


PLANNERS[HostedTerms] = _planner_of
