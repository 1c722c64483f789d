"""One checkpoint, loaded in the runtime `lerobot`, which all the threads of a process share."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skill_marshal_core.ecm.lerobot import LeRobotTerms
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.lerobot.checkpoint import CONFIG, PIPELINES, Checkpoint
from skill_marshal_core.runtimes.process import RuntimeProcess, ScriptError

RUNTIME = "lerobot"
BATCH_VARIABLE = "SKILL_MARSHAL_LEROBOT_BATCH"
LOAD_SECONDS = 1800
"""The longest wait for a checkpoint to load, and then for its first pass."""
STALL_SECONDS, STALL_FACTOR = 60, 20
"""A pass has stalled after this long, or after this many times as long as the first if that is more."""

_DEFAULT_ROWS, _MOST_ROWS = 8, 256
_MOST_LANES, _GPU_LANES = 16, 2
_OFFLINE = {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class Row(NamedTuple):
    """One episode's part of a batch: (history, ...) for each input, and the seed of its noise."""

    observations: dict[str, np.ndarray]
    seed: int


class Shape(NamedTuple):
    """How this machine runs a network: `lanes` passes at a time, each of exactly `rows` rows."""

    rows: int
    lanes: int


def shape_here() -> Shape:
    """Each pass has a core of its own. With one row a pass, a single one takes all the cores instead."""
    text = os.environ.get(BATCH_VARIABLE, "").strip() or str(_DEFAULT_ROWS)
    if not text.isdecimal() or not 1 <= int(text) <= _MOST_ROWS:
        raise MarshalError(Code.BAD_CONFIG, f"{BATCH_VARIABLE} is {text!r}; expected a number from 1 to {_MOST_ROWS}")
    return Shape(int(text), 1 if int(text) == 1 else min(len(os.sched_getaffinity(0)), _MOST_LANES))


def prefer_quick_answers() -> None:
    """Gives this process's passes one row, unless the machine's setting says otherwise. A robot has only one."""
    os.environ.setdefault(BATCH_VARIABLE, "1")


class Model:
    """Plans for the rows of any number of threads. Its process ends when nothing refers to it any more.

    The last bits of a sum depend on the size of a batch and on the threads that share it. So every pass has the same
    size, filled up with copies if need be, and one thread. A row's actions are then the same in any company.

    Attributes:
        software: The runtime's versions, its device, and the rows of a pass if it has several.
    """

    def __init__(self, checkpoint: Checkpoint, terms: LeRobotTerms, example: Row, shape: Shape) -> None:
        """Loads `checkpoint`, and tries it on `example`.

        Raises:
            MarshalError: There is no runtime, or LeRobot cannot load or run the checkpoint.
        """
        self._prompt, self._rows, self._seconds = terms.prompt or "", shape.rows, float(LOAD_SECONDS)
        actions = terms.chunk if terms.ensemble is None else checkpoint.config.longest_chunk
        self.process = RuntimeProcess(RUNTIME, Path(__file__).with_name("script.py"), _OFFLINE, shape.lanes)
        try:
            with tempfile.TemporaryDirectory(prefix="skill-marshal-") as folder:
                _lay_out(checkpoint, Path(folder))
                loaded = self.process.call(
                    "load", LOAD_SECONDS, folder=folder, one_thread=shape.rows > 1, actions=actions
                )
            started = time.monotonic()
            first = self._pass([example])
        except BaseException as error:
            self.process.close()
            if isinstance(error, ScriptError):
                raise checkpoint.refusal(f"LeRobot cannot run it: {error.kind}: {error.cause}") from None
            raise
        self._seconds = max(STALL_SECONDS, STALL_FACTOR * (time.monotonic() - started))
        if any(actions.tobytes() != first[0].tobytes() for actions in first):
            self._rows = 1  # On this machine a row's place in the batch matters too.
        versions = {**loaded["versions"], "device": loaded["device"]}
        versions |= {"batch": str(self._rows)} if self._rows > 1 else {}
        self.software = {RUNTIME if name == RUNTIME else f"{RUNTIME} {name}": each for name, each in versions.items()}
        self._waiting: deque[tuple[Row, Future[np.ndarray]]] = deque()
        self._lock = threading.Lock()
        self._lanes = ThreadPoolExecutor(shape.lanes if loaded["device"] == "cpu" else _GPU_LANES, RUNTIME)

    def plan(self, rows: Sequence[Row]) -> list[np.ndarray]:
        """The actions (steps, actions) of each row. Rows of other threads may share its passes.

        Raises:
            MarshalError: The runtime failed, died or stalled.
        """
        results: list[Future[np.ndarray]] = [Future() for _ in rows]
        with self._lock:
            self._waiting.extend(zip(rows, results, strict=True))
        for _ in range(0, len(rows), self._rows):
            self._lanes.submit(self._serve)
        return [result.result() for result in results]

    def _serve(self) -> None:
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(self._rows, len(self._waiting)))]
        try:
            for (_, result), actions in zip(
                taken, self._pass([row for row, _ in taken]) if taken else (), strict=False
            ):
                result.set_result(actions)
        except Exception as error:
            for _, result in taken:
                result.set_exception(error)

    def _pass(self, rows: list[Row]) -> np.ndarray:
        rows = rows + rows[:1] * (self._rows - len(rows))
        observations = {name: np.array([row.observations[name] for row in rows]) for name in rows[0].observations}
        seeds = [row.seed for row in rows]
        return self.process.call("plan", self._seconds, observations=observations, seeds=seeds, prompt=self._prompt)


def _lay_out(checkpoint: Checkpoint, folder: Path) -> None:
    """Gives each file its name in `folder`. Those that the script changes are copies."""
    for name, path in checkpoint.files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if name in (CONFIG, *PIPELINES):
            (folder / name).write_bytes(path.read_bytes())
        else:
            (folder / name).symlink_to(path.absolute())
