"""Hands out a store's files over a link that many share."""

from __future__ import annotations

import functools
import threading
import time
from concurrent.futures import Future
from pathlib import Path

from skill_marshal_core.ecm.contract import MAX_ECM_BYTES
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import LARGE_BYTES, file_stamp
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.transfer import Piece

_RETRY_SECONDS = (9.5, 13.0)
"""How long after a request a client that takes only whole files asks again, if the file has not come."""
_MOST_RETRIES = 2
_REST_SECONDS = 600


class FileServer:
    """Gives pieces and whole files, and stops a transfer that could only fail again and again. Thread-safe."""

    def __init__(self, folder: Path) -> None:
        self._objects = ObjectStore(folder)
        self._check = functools.lru_cache(maxsize=256)(self._start_check)
        self._sent: dict[str, tuple[float, int]] = {}

    def piece(self, object_id: str, offset: int, length: int) -> Piece:
        """A piece, at once. A large file is checked meanwhile, and is refused from when it is found damaged."""
        piece = self._objects.piece(object_id, offset, length)
        if piece.size > LARGE_BYTES:
            checked = self._check(object_id, file_stamp(self._objects.folder / object_id))
            if checked.done() and checked.result():
                raise MarshalError(Code.LIBRARY_DAMAGED, checked.result())
        return piece

    def whole(self, object_id: str) -> bytes:
        """A whole file, unless its copies are piling up on a link that is too slow for it."""
        size, now = self._objects.size(object_id) or 0, time.monotonic()
        remedy = "a newer skill_marshal fetches it in pieces"
        if size > MAX_ECM_BYTES:
            raise MarshalError(Code.BAD_PARAMETER, f"file {object_id[:12]} is too large for one reply; {remedy}")
        if size > LARGE_BYTES:
            last, retries = self._sent.get(object_id, (-_REST_SECONDS, 0))
            if retries == _MOST_RETRIES and now - last < _REST_SECONDS:
                raise MarshalError(
                    Code.UNAVAILABLE,
                    f"file {object_id[:12]}, of {size / 1e6:.0f} MB, does not cross this link in one reply, so it is "
                    f"not sent again for {_REST_SECONDS // 60} minutes; {remedy}",
                )
            self._sent[object_id] = now, retries + 1 if _RETRY_SECONDS[0] < now - last < _RETRY_SECONDS[1] else 0
        return self._objects.get(object_id)

    def _start_check(self, object_id: str, stamp: tuple[int, ...]) -> Future[str]:
        """A future of what is wrong with a file, which is nothing if it is whole."""
        checked: Future[str] = Future()

        def check() -> None:
            try:
                self._objects.check(object_id)
            except MarshalError as error:
                checked.set_result(error.message)
            else:
                checked.set_result("")

        threading.Thread(target=check, daemon=True).start()
        return checked
