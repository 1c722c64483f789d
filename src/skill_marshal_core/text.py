"""Makes other people's text safe to store, and safe to show in a terminal or a log."""

from __future__ import annotations

_JOINERS = "\u200c\u200d"
"""Invisible, but part of the spelling in several scripts."""


def storable(text: str) -> str:
    """`text`, with an escape for each byte of an argument or a file's name that is not UTF-8.

    JSON, SQLite and ROS all refuse such a byte.
    """
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """`text` as one line with no control characters, so that it can neither steer a terminal nor forge a line."""
    return text if text.isprintable() else "".join(map(_shown, text))


def printable_lines(text: str) -> str:
    """As `printable`, for text whose line breaks are meant."""
    return "\n".join(map(printable, text.split("\n")))


def _shown(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    return " " if character.isspace() else character.encode("unicode_escape").decode()
