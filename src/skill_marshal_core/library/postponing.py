"""Keeps slow work, such as reading a large file, out of the writer's lock.

A change is written as if it could read any file. When it comes to a slow read, its transaction is undone, the read is
done with no lock held, and the change starts again with the result at hand.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_DONE: ContextVar[dict[Hashable, Any] | None] = ContextVar("slow work that is done", default=None)


class _Postponed(BaseException):
    """Carries a key and its work out of a change. Like any exit, it passes handlers of `Exception`."""


def slowly(key: Hashable, work: Callable[[], Result]) -> Result:
    """The result of `work`. Within `postponing`, it runs once for each `key`, between two tries."""
    done = _DONE.get()
    if done is None:
        return work()
    if key not in done:
        raise _Postponed(key, work)
    result: Result = done[key]
    return result


def postponing(change: Callable[[], Result]) -> Result:
    """Tries `change` until it needs no more slow work. A try that is cut short must leave nothing behind."""
    done: dict[Hashable, Any] = {}
    while True:
        token = _DONE.set(done)
        try:
            return change()
        except _Postponed as postponed:
            key, work = postponed.args
        finally:
            _DONE.reset(token)
        done[key] = work()
