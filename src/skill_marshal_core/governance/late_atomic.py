"""The atomic probe that `certified` cuts short before its verdict, and that an idle governor finishes."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable

from pydantic import Field

from skill_marshal_core.evaluation.evidence import Comparison, Evidence
from skill_marshal_core.evaluation.matchups import Case, LoadedMatchups, Matchup
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.selectors.fixed_sample import fixed_probes, reported_only
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import WAITING, Decision, Proposal, Record

MAX_DUE = 64
"""How many closed or live proposals wait their turn. With no governor running, the oldest are dropped."""

_LOG = logging.getLogger("skill_marshal.governor")


class Completed(Record):
    """A proposal's whole atomic probe.

    Attributes:
        gave_nan: The warning for each candidate that gave NaN, by its ECM's id.
    """

    comparisons: list[Comparison] = Field(default_factory=list)
    gave_nan: dict[str, str] = Field(default_factory=dict)

    def within(self, verdict: Decision) -> Decision:
        """`verdict` with these comparisons in place of its atomic ones, which come last."""
        others = [each for each in verdict.evidence["comparisons"] if each["probe"] != "atomic"]
        whole = others + [each.model_dump(mode="json") for each in self.comparisons]
        return verdict.model_copy(update={"evidence": {**verdict.evidence, "comparisons": whole}})


def note_if_short(ledger: Ledger, proposal: Proposal, evidence: Evidence, episodes: int) -> None:
    """Puts a proposal that is getting its verdict in line, if its atomic probe has fewer than `episodes` pairs."""
    if not proposal.extended_to and any(c.probe == "atomic" and len(c.seeds) < episodes for c in evidence.comparisons):
        ledger.set_fact("atomic_due", proposal.id, proposal.time)
        for dropped in in_line(ledger)[MAX_DUE + len(ledger.proposals(*WAITING)) :]:
            ledger.set_fact("atomic_due", dropped, None)


def in_line(ledger: Ledger) -> list[str]:
    """The ids of the proposals whose atomic probe is unfinished: those that wait to go live first, then the newest."""
    due = ledger.facts("atomic_due")
    waiting = {each.id for each in ledger.proposals(*WAITING)} if due else set()
    return sorted(due, key=lambda each: (each in waiting, due[each]), reverse=True)


def job_for(library: Library, proposal_id: str) -> tuple[Callable[[Prober], Completed | None], Settings]:
    """The work that finishes a proposal's atomic probe, and the settings that its verdict was reached under."""
    ledger = library.ledger
    verdict = next(each for each in ledger.decisions(proposal_id=proposal_id) if "comparisons" in each.evidence)
    evidence, proposal = Evidence.model_validate(verdict.evidence), ledger.find_proposal(proposal_id)
    settings = Settings.model_validate(evidence.settings)
    planned = [
        Matchup(each.probe, each.subject, each.against, each.generation, each.reference.lineup, each.candidate.lineup)
        for each in evidence.comparisons
        if each.probe == "atomic"
    ]
    cases = [Case(proposal, settings, LoadedMatchups(library.objects, [each])) for each in planned]
    return functools.partial(_complete, cases), settings


def _complete(cases: list[Case], prober: Prober) -> Completed | None:
    if any(each.reference.shared or each.candidate.shared for case in cases for each in case.matchups):
        return None
    comparisons, gave_nan = [], {}
    for case in cases:
        (comparison,), broken = fixed_probes(case, prober, "atomic")
        comparisons.append(comparison)
        if broken:
            gave_nan[comparison.candidate.ecms[comparison.subject]] = broken
    return Completed(comparisons=reported_only(comparisons), gave_nan=gave_nan)


def store(ledger: Ledger, proposal_id: str, found: Completed | None) -> None:
    """Takes a proposal out of line, and keeps what was `found`."""
    ledger.set_fact("atomic_due", proposal_id, None)
    if found is not None:
        ledger.set_fact("atomic", proposal_id, found.model_dump(mode="json"))
        for ecm_id, cause in found.gave_nan.items():
            ledger.set_fact("gave_nan", ecm_id, warning := f"after the verdict on proposal {proposal_id}, {cause}")
            _LOG.warning("%s", warning)


def completed(ledger: Ledger, proposal_id: str) -> Completed | None:
    """A proposal's whole atomic probe, if it was finished after its verdict."""
    found = ledger.fact("atomic", proposal_id)
    return None if found is None else Completed.model_validate(found)


def nan_warning(ledger: Ledger, proposal: Proposal) -> str | None:
    """The warning, if one of a proposal's ECMs has given NaN after a verdict, its own or an earlier one."""
    return next(filter(None, (ledger.fact("gave_nan", ecm.id) for ecm in proposal.ecms.values())), None)
