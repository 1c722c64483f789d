"""Pins a robot to a generation, which it then runs whatever goes live, until that is in quarantine."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.governance import quarantine
from skill_marshal_core.governance.changes import Pin
from skill_marshal_core.governance.fit import refuse_damaged
from skill_marshal_core.governance.history import because, record
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Decision


def set_pin(library: Library, command: Pin) -> Decision:
    ledger, robot = library.ledger, command.robot
    if not command.pinned:
        if robot not in (pins := ledger.facts("pins")):
            raise MarshalError(Code.NOT_FOUND, unknown("pinned robot", f"{robot:.200}", pins))
        return _unpin(ledger, robot, command.actor, command.reason)
    if (seen := ledger.fact("robots", robot)) is None:
        raise MarshalError(Code.NOT_FOUND, unknown("robot", f"{robot:.200}", ledger.facts("robots")))
    if not seen["checks_in"]:
        raise MarshalError(Code.WRONG_STATE, f"{robot} would ignore a pin, since its skill_marshal is too old")
    release = ledger.release(command.generation or seen["generation"])
    quarantine.refuse_quarantined(library, release)
    refuse_damaged(library.objects, release.files(), Code.BAD_FILE)
    ledger.set_fact("pins", robot, release.generation)
    reason = because(f"{robot} is pinned to generation {release.generation}", command.reason)
    evidence = {"robot": robot, "pinned_to": release.generation}
    return record(ledger, Decision(kind="pin", reason=reason, actor=command.actor, evidence=evidence))


def lift_quarantined_pins(library: Library, actor: str) -> None:
    """Unpins each robot whose generation holds something in quarantine. It opens no ECM."""
    ledger = library.ledger
    for robot, generation in ledger.facts("pins").items():
        if quarantine.in_quarantine(library, quarantine.fingerprints(library, ledger.release(generation)), False):
            _unpin(ledger, robot, actor, f"part of generation {generation} is now in quarantine")


def _unpin(ledger: Ledger, robot: str, actor: str, why: str) -> Decision:
    ledger.set_fact("pins", robot, None)
    reason = because(f"{robot} is unpinned, and follows the live release", why)
    return record(ledger, Decision(kind="unpin", reason=reason, actor=actor, evidence={"robot": robot}))
