"""Shows how the transfer of a large file goes."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from skill_marshal_core.cli.output import progress_bars
from skill_marshal_core.files import LARGE_BYTES
from skill_marshal_core.library.transfer import Progress

if TYPE_CHECKING:
    from skill_marshal_core.cli.consoles import Bars

_LINE_SECONDS = 5.0
_LOG = logging.getLogger("skill_marshal")


@contextmanager
def showing_transfers(doing: str) -> Iterator[Progress]:
    """Gives a bar for each large file on a terminal, and elsewhere a line now and then. `doing` starts each."""
    bars: Bars | None = None
    logged: dict[str, float] = {}

    def show(object_id: str, done: int, size: int) -> None:
        nonlocal bars
        if size <= LARGE_BYTES:
            return
        if sys.stderr.isatty():
            bars = bars or opened.enter_context(progress_bars())
            bars(f"{doing} {object_id[:12]}, in MB", done // 10**6, size // 10**6)
        elif object_id not in logged or done == size or time.monotonic() - logged[object_id] > _LINE_SECONDS:
            logged[object_id] = time.monotonic()
            _LOG.info("%s %s: %.1f of %.1f MB", doing, object_id[:12], done / 1e6, size / 1e6)

    with ExitStack() as opened:
        yield show
