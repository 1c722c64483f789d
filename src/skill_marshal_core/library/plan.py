"""What robots need to know besides the live release: who is pinned, what is on trial, and what must not run."""

from __future__ import annotations

from pydantic import Field

from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import ActiveEcm, Record, Release


class OfferedTrial(Record):
    """An update that some robots are to hold ready beside the live release.

    Attributes:
        id: The proposal's.
        edits: The id of each edited composition, by name.
        robots: Those that take part, or None for all.
    """

    id: str
    ecms: dict[str, ActiveEcm]
    edits: dict[str, str]
    compositions: tuple[str, ...]
    robots: tuple[str, ...] | None

    def applied_to(self, release: Release) -> Release:
        """`release` with the update. It keeps its generation, so that nothing shown tells the two apart."""
        return release.followed_by(self.ecms, self.edits, origin="update", generation=release.generation)


class Plan(Record):
    """It travels with the live release, under a key that an earlier scheduler ignores.

    Attributes:
        pins: The release of each pinned robot.
        quarantine: The ids of the files in it.
        rolled_back: The generation that the latest rollback made, or 0.
    """

    pins: dict[str, Release] = Field(default_factory=dict)
    trials: tuple[OfferedTrial, ...] = ()
    quarantine: tuple[str, ...] = ()
    rolled_back: int = 0

    def trials_for(self, robot: str) -> list[OfferedTrial]:
        """Those that `robot` takes part in. A pinned one takes part in none."""
        return [
            each for each in self.trials if robot not in self.pins and (each.robots is None or robot in each.robots)
        ]


def plan_in_force(ledger: Ledger) -> Plan:
    """The plan whose decisions have been published."""
    return Plan.model_validate(ledger.fact("library", "plan") or {})


def latest_rollback(ledger: Ledger) -> int:
    """`rolled_back` of the plan in force, at a cost that does not grow with the plan's pins."""
    rows = ledger.query(
        "SELECT json_extract(value, '$.rolled_back') FROM facts WHERE topic = 'library' AND key = 'plan'"
    )
    return int(rows[0][0]) if rows else 0
