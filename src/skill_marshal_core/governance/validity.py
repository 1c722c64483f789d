"""Decides whether a proposal's evidence still holds, under the release, the anchors and the settings of today."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Mapping
from typing import Any

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.matchups import Lineup, Matchup, plan_matchups, subjects_using
from skill_marshal_core.evaluation.selectors import LIMITS, SELECTORS
from skill_marshal_core.evaluation.settings import Settings, changed
from skill_marshal_core.governance import states
from skill_marshal_core.governance.history import about
from skill_marshal_core.governance.quarantine import fingerprints, in_quarantine
from skill_marshal_core.library.anchors import current_anchors
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import WAITING, Decision, Proposal, Release, Trial

_IS_STRICTER: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("tau", "alpha"), operator.lt),
    **dict.fromkeys(("min_success", "episodes", "margin"), operator.gt),
    **dict.fromkeys(LIMITS, lambda new, old: 0 < new < (old or float("inf"))),
}
"""Whether a setting's new value asks more than its old one. For any other, each change does."""


def terms_of(settings: Settings, proposal: Proposal) -> Settings:
    """A proposal's terms: the library's `settings`, and its own `--set`."""
    return changed(settings, proposal.own_settings, "--set")


def why_outdated(library: Library, settings: Settings, proposal: Proposal) -> str | None:
    """Why the attempt that a proposal has begun or finished no longer counts; None if it does. It opens no ECM."""
    if not proposal.dry_run:
        terms = terms_of(settings, proposal)
        if not terms.may_activate(proposal.selector):
            return f"{proposal.selector} is no longer in allowed_selectors"
        for name in SELECTORS[proposal.selector].terms:
            new = getattr(terms, name)
            # A limit that the record lacks did not exist yet.
            old = proposal.judged_under.get(name, 0 if name in LIMITS and proposal.judged_under else new)
            if _IS_STRICTER.get(name, operator.ne)(new, old):
                return f"it was judged with {name} at {old:g}, which is now {new:g}"
        if cause := in_quarantine(library, fingerprints(library, proposal), read_files=False):
            return cause
        if proposal.trial and (cause := _why_trial_is_outdated(library, settings, proposal, proposal.trial)):
            return cause
    return _why_other_comparisons(library, proposal)


def compositions_affected(library: Library, proposal: Proposal) -> list[str]:
    """The deployed compositions that a proposal would change."""
    head = library.ledger.head()
    return [name for name in subjects_using(library.objects, head, list(proposal.files())) if name in head.compositions]


def _why_trial_is_outdated(library: Library, settings: Settings, proposal: Proposal, trial: Trial) -> str | None:
    for name, old in (("trial_tau", trial.tau), ("alpha", trial.alpha)):
        if (new := getattr(settings, name)) < old:
            return f"its trial began with {name} at {old:g}, which is now {new:g}"
    if not (affected := compositions_affected(library, proposal)):
        return "no composition of its trial is still deployed"
    return next(
        (f"{name} uses it, and is no part of its trial" for name in affected if name not in trial.compositions), None
    )


def _why_other_comparisons(library: Library, proposal: Proposal) -> str | None:
    """Every comparison that the proposal needs today must be one that its attempt has."""
    ledger = library.ledger
    head = ledger.head()
    if gone := (proposal.ecms.keys() - head.ecms) | (proposal.compositions.keys() - head.compositions):
        return f"'{min(gone)}' is no longer in the release"

    def plan(release: Release, anchors: Mapping[str, int]) -> dict[tuple[str, ...], Matchup[Lineup]]:
        planned = plan_matchups(ledger, library.objects, release, proposal, anchors)
        return {(each.probe, each.reference.key, each.candidate.key): each for each in planned}

    made, stale = plan(ledger.release(proposal.generation), proposal.anchors), f"generation {proposal.generation}"
    try:
        needed = plan(head, current_anchors(ledger))
    except MarshalError as error:
        if not all(map(library.objects.has, head.compositions.values())):
            raise
        return f"it was judged against {stale}, which is no longer the release, and {error}"
    for matchup in (matchup for key, matchup in needed.items() if key not in made):
        if matchup.against == "anchor":
            return f"it has not passed generation {matchup.generation}, which is now the anchor of {matchup.subject}"
        return f"it was judged against {stale}, which is no longer the release, and {matchup.subject} has changed"
    return None


def lapse(library: Library, proposal: Proposal, cause: str) -> Decision:
    """Ends an open proposal whose evidence no longer holds."""
    reason = f"lapsed, and must be proposed again: {cause}"
    return states.end(library.ledger, proposal, about(proposal, kind="lapse", reason=reason))


def lapse_outdated(library: Library, settings: Settings) -> None:
    """Ends each judged proposal whose evidence no longer holds. The others are left as they are.

    One that cannot be checked, for a damaged file, stays too. It is checked again before it goes live.
    """
    for proposal in library.ledger.proposals(*WAITING) + library.ledger.being_extended():
        cause = None
        with contextlib.suppress(MarshalError):
            cause = why_outdated(library, settings, proposal)
        if cause:
            lapse(library, proposal, cause)
