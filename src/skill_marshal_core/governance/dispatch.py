"""Sends each command to the part that carries it out, inside the caller's transaction."""

from __future__ import annotations

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import activation, adoption, anchors, changes, pins, quarantine, reviews, trials
from skill_marshal_core.governance.intake import brief
from skill_marshal_core.governance.retirement import retire
from skill_marshal_core.governance.revision import revise
from skill_marshal_core.governance.rollback import roll_back
from skill_marshal_core.governance.saved_settings import UNGOVERNED, library_settings
from skill_marshal_core.governance.validity import lapse_outdated
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Decision


def carry_out(library: Library, command: changes.Command, settings: Settings | None = None) -> Decision:
    """Carries out a command under `settings`, by default the library's, and lapses what it outdates."""
    brief("actor", command.actor)
    brief("reason", command.reason)
    settings = settings or library_settings(library) or UNGOVERNED
    decision = _dispatch(library, settings, command)
    if not getattr(command, "dry_run", False):
        lapse_outdated(library, settings)
    return decision


def _dispatch(library: Library, settings: Settings, command: changes.Command) -> Decision:
    match command:
        case changes.Adopt():
            return adoption.adopt(library, command)
        case changes.Review():
            return reviews.review(library, settings, command)
        case changes.Withdraw():
            return reviews.withdraw(library.ledger, command)
        case changes.Extend():
            return reviews.extend(library, settings, command)
        case changes.ExtendTrial():
            return trials.extend(library.ledger, settings, command)
        case changes.SupplyOutcome():
            return trials.supply_outcome(library.ledger, command)
        case changes.Pin():
            return pins.set_pin(library, command)
        case changes.Rollback():
            return roll_back(library, settings, command)
        case changes.Retire():
            return retire(library, command)
        case changes.Revise():
            return revise(library, command)
        case changes.Pause():
            return activation.set_paused(library, settings, command)
        case changes.Anchor():
            return anchors.name_anchor(library, command)
        case changes.Pardon():
            return quarantine.lift(library.ledger, command)
