"""Works out the robots' plan from the ledger. Like a release, it comes into force once its decisions are published."""

from __future__ import annotations

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance.trials import robots_of
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.plan import OfferedTrial, Plan


def next_plan(ledger: Ledger, settings: Settings, within: Plan | None = None) -> Plan:
    """The plan that the stored decisions make.

    With `within`, some are still to be published. What has ended then leaves that plan, and nothing joins it.
    """
    pins, rolled_back = ledger.facts("pins"), ledger.fact("library", "rolled_back") or 0
    trials = [
        OfferedTrial(
            id=each.id,
            ecms=each.ecms,
            edits=each.compositions,
            compositions=each.trial.compositions,
            robots=robots_of(settings, each.trial),
        )
        for each in ledger.proposals("on_trial")
        if each.trial
    ]
    quarantine = tuple(ledger.facts("quarantine"))
    if within is None:
        releases = {robot: ledger.release(generation) for robot, generation in pins.items()}
        return Plan(pins=releases, trials=trials, quarantine=quarantine, rolled_back=rolled_back)
    left = {
        "pins": {robot: release for robot, release in within.pins.items() if robot in pins},
        "trials": tuple(each for each in within.trials if each in trials),
    }
    is_live = rolled_back <= ledger.live().generation
    return within.model_copy(update=left | ({"quarantine": quarantine, "rolled_back": rolled_back} if is_live else {}))
