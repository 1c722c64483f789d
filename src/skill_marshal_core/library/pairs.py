"""The ledger's record of a trial: which robot was given which release for each episode, and how that ended."""

from __future__ import annotations

from typing import NamedTuple

from skill_marshal_core.library.ledger import Ledger


class Turn(NamedTuple):
    """One episode of a pair. It is stored before the episode starts.

    Attributes:
        episode: The id that the episode is to have. Until it has ended, only its robot knows that.
        request: The robot's key for its request, so that a repeat gets the same turn.
        trial: The id of the proposal.
        pair: Its pair's number, from 1 in each composition.
        success: None while it is not known.
        told_by: The operator who supplied the outcome.
        session: The start of the robot's scheduler that it was given to.
    """

    episode: str
    request: str
    trial: str
    composition: str
    pair: int
    robot: str
    is_candidate: bool
    time: float
    is_reported: bool = False
    success: bool | None = None
    told_by: str = ""
    session: str = ""


def save_turn(ledger: Ledger, turn: Turn) -> None:
    """Stores a new turn, or how one has ended."""
    ledger.query(
        f"INSERT INTO turns VALUES ({', '.join('?' * len(turn))}) ON CONFLICT (episode) DO UPDATE "
        "SET is_reported = excluded.is_reported, success = excluded.success, told_by = excluded.told_by",
        *turn,
    )


def find_turns(ledger: Ledger, **equal: object) -> list[Turn]:
    """The turns whose fields have these values, in the order of their pairs."""
    where = " AND ".join(f"{column} = ?" for column in equal)
    return [Turn(*row) for row in ledger.query(f"SELECT * FROM turns WHERE {where} ORDER BY pair", *equal.values())]


def untold_turns(ledger: Ledger, trial: str) -> list[Turn]:
    """A trial's episodes that have ended with no known outcome, oldest first."""
    rows = ledger.query("SELECT * FROM turns WHERE trial = ? AND is_reported AND success IS NULL ORDER BY time", trial)
    return [Turn(*row) for row in rows]
