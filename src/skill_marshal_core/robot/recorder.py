"""Keeps a robot's recent episodes on its disk, within a budget, and failures the longest."""

from __future__ import annotations

import contextlib
import logging
import queue
import shutil
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from skill_marshal_core.robot.recording import Heading, RecordingWriter, Step

_LOG = logging.getLogger("skill_marshal.robot")
_MOST_WAITING = 256
"""Steps that wait for the disk. Past that an episode's recording is cut short, so that memory stays bounded."""
_SPARE_BYTES = 64 << 20
"""What recordings leave free on the disk, for releases and unsent episodes."""
_OURS = "[0-9]*T[0-9]*Z-*-x*.mcap"


class Recorder:
    """Takes each step from the control loop, which only queues it. A thread of its own does all the rest.

    One episode may take a quarter of the budget, and the finished ones are kept within the rest.
    """

    def __init__(self, folder: Path, budget: int) -> None:
        """`budget` is in bytes."""
        self._folder, self._budget = folder, budget
        self._queue: queue.Queue[Heading | Step | dict[str, Any]] = queue.Queue()
        self._is_cut, self._complaint = False, ""
        self._kept: dict[bool, deque[tuple[Path, int]]] = {False: deque(), True: deque()}
        self._used = 0
        threading.Thread(target=self._serve, name="recorder", daemon=True).start()

    def begin(self, heading: Heading) -> None:
        self._is_cut = False
        self._queue.put(heading)

    def add(self, step: Step) -> None:
        self._is_cut = self._is_cut or self._queue.qsize() >= _MOST_WAITING
        if not self._is_cut:
            self._queue.put(step)

    def end(self, **ending: object) -> None:
        """Closes the episode. `ending` must have its `id` and `outcome`."""
        self._queue.put({**ending, "cut_short": self._is_cut})

    def flush(self, seconds: float) -> None:
        """Waits at most this long until all that was queued is on the disk."""
        with self._queue.all_tasks_done:
            self._queue.all_tasks_done.wait_for(lambda: not self._queue.unfinished_tasks, seconds)

    def _items(self) -> Iterator[Any]:
        while True:
            yield self._queue.get()
            self._queue.task_done()

    def _serve(self) -> None:
        partial = self._folder / ".episode.partial"
        with contextlib.suppress(OSError):
            for path in sorted(self._folder.glob(_OURS)):
                self._keep(path)
        for item in (items := self._items()):
            try:
                if isinstance(item, Heading):
                    self._write(item, items, partial)
            except Exception as error:
                if str(error) != self._complaint:
                    _LOG.warning("episodes are not recorded in %s: %s", self._folder, error)
                self._complaint = str(error)
                with contextlib.suppress(OSError):
                    partial.unlink()

    def _write(self, heading: Heading, items: Iterator[Any], partial: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._prune(self._budget * 3 // 4)
        if (room := min(self._budget // 4, shutil.disk_usage(self._folder).free - _SPARE_BYTES)) <= 0:
            raise OSError("its disk is nearly full")
        with partial.open("wb") as stream:
            writer, is_cut = RecordingWriter(stream, heading, time.time_ns()), False
            while isinstance(item := next(items), Step):
                if not (is_cut := is_cut or stream.tell() + sum(each.size for each in item.images.values()) > room):
                    writer.add(item)
            writer.finish(item | {"cut_short": is_cut or item["cut_short"]})
        when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._keep(partial.replace(self._folder / f"{when}-{item['outcome']}-{item['id']}.mcap"))
        self._prune(self._budget)  # Its last chunk and its index may have passed its room.
        self._complaint = ""

    def _keep(self, path: Path) -> None:
        self._kept["-success-" not in path.name].append((path, size := path.stat().st_size))
        self._used += size

    def _prune(self, most: int) -> None:
        """Removes the oldest successes, and only when there are none the oldest of the others."""
        while self._used > most:
            path, size = (self._kept[False] or self._kept[True]).popleft()
            self._used -= size
            path.unlink(missing_ok=True)
