"""The one exception that users see, and its codes."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from enum import IntEnum

from skill_marshal_core.text import printable, storable


class Code(IntEnum):
    """Why a request failed. Codes below 100 are the caller's to fix; `msg/Code.msg` mirrors them."""

    OK = 0
    UNKNOWN_SKILL = 1
    UNREADABLE_FILE = 2
    BAD_FILE = 3
    CONTRACT_MISMATCH = 4
    BAD_WEIGHTS = 5
    BAD_CONFIG = 6
    BAD_PARAMETER = 7
    UNKNOWN_COMPOSITION = 8
    UNKNOWN_GENERATION = 9
    NOT_FOUND = 10
    EMPTY_LIBRARY = 11
    ALREADY_EXISTS = 12
    LIBRARY_LOCKED = 13
    QUARANTINED = 14
    WRONG_STATE = 15
    UNAVAILABLE = 16
    CANCELLED = 17
    ABORTED = 18
    PROBE_FAILED = 100
    LIBRARY_DAMAGED = 101
    INTERNAL = 102


class MarshalError(Exception):
    """A failure with a code and one sentence that names its cause."""

    def __init__(self, code: Code, message: str) -> None:
        self.code, self.message = code, storable(message)
        super().__init__(code, self.message)

    def __str__(self) -> str:
        return self.message


class BadArgumentError(MarshalError, ValueError):
    """A bad argument to a function of the Python interface."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.BAD_PARAMETER, message)
        self.args = (message,)


def as_marshal_error(error: Exception) -> MarshalError:
    """Wraps an unexpected exception as an `INTERNAL` error, so that a reply can carry it. A `MarshalError` is kept."""
    if isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
        near = error.object[max(error.start - 60, 0) : error.end + 60]
        return BadArgumentError(f"'{printable(near)}' holds a byte that is not UTF-8")
    return error if isinstance(error, MarshalError) else MarshalError(Code.INTERNAL, f"{type(error).__name__}: {error}")


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """Says that `name` is no known `kind`, and lists the valid choices."""
    choices = [str(choice) for choice in valid]
    close = difflib.get_close_matches(str(name), choices, n=1, cutoff=0.75)
    hint = f" (did you mean '{close[0]}'?)" if close else ""
    return printable(f"unknown {kind} '{name}'{hint}; valid choices: {', '.join(choices) or 'none'}")
