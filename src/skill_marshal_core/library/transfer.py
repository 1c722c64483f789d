"""Moves a file in pieces, one at a time, over any link."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from skill_marshal_core.errors import Code, MarshalError

MIN_PIECE, MAX_PIECE = 8 << 10, 256 << 10
_REMEMBERED = 8
_QUEUE_SECONDS = 0.004
"""About how long a piece may fill the link, which a robot's commands may share."""

Progress = Callable[[str, int, int], None]
"""Is told a file's id, the bytes that have arrived, and its size."""
PutPiece = Callable[[str, int, int, bytes], int]
"""Hands over a file's id, its size, an offset and the bytes there. It returns how many the receiver now has."""


def no_progress(object_id: str, done: int, size: int) -> None:
    """A `Progress` that tells nobody."""


class Piece(NamedTuple):
    """The bytes at `offset` of a file of `size` bytes."""

    data: bytes
    offset: int
    size: int

    @classmethod
    def whole(cls, content: bytes) -> Piece:
        return cls(content, 0, len(content))


class Pace:
    """Picks the `length` of the next piece: what the link has lately carried, at its best, in a round trip and a bit.

    The best is taken because a busy machine only ever makes the link look slower.
    """

    def __init__(self) -> None:
        self.length, self._quickest = MIN_PIECE, math.inf
        self._rates: deque[float] = deque(maxlen=_REMEMBERED)

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        took = time.perf_counter() - started
        self._quickest = min(self._quickest, took)
        self._rates.append(self.length / took)
        length = int(max(self._rates) * (self._quickest + _QUEUE_SECONDS))
        self.length = min(max(length, MIN_PIECE), 2 * self.length, MAX_PIECE)


@dataclass(frozen=True)
class Source:
    """Where a store fetches files from.

    Attributes:
        read: Given an id, an offset and a length, gives that piece, or else the whole file.
    """

    read: Callable[[str, int, int], Piece]
    progress: Progress = no_progress
    pace: Pace = field(default_factory=Pace)

    def piece(self, object_id: str, offset: int) -> Piece:
        with self.pace.timing():
            return self.read(object_id, offset, self.pace.length)


Fetch = Source | Callable[[str], bytes]
"""A source, or a function that gives a whole file by its id."""


def send(stream: BinaryIO, object_id: str, put: PutPiece, progress: Progress) -> None:
    """Sends what the receiver lacks of an open file."""
    size, pace = stream.seek(0, os.SEEK_END), Pace()
    done = put(object_id, size, 0, b"")
    while done < size:
        progress(object_id, stream.seek(done), size)
        if not (data := stream.read(min(pace.length, size - done))):
            raise MarshalError(Code.BAD_FILE, f"file {object_id[:12]} was cut short while it was sent")
        with pace.timing():
            done = put(object_id, size, done, data)
    progress(object_id, size, size)
