"""One HTML page on a verdict. It loads nothing from anywhere, and every label in it stays text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from skill_marshal_core.evaluation.evidence import Comparison, Evidence
from skill_marshal_core.fleet.trial_reports import TrialReport
from skill_marshal_core.governance.late_atomic import Completed
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Decision
from skill_marshal_core.report.hand_overs import HandOvers, hand_overs_of
from skill_marshal_core.report.output import save_page
from skill_marshal_core.report.plots import difference_plot, phase_plot
from skill_marshal_core.report.sights import Sights, sights_of


def write_page(
    decision: Decision,
    path: Path,
    later: Sequence[Decision] | None = None,
    atomic: Completed | None = None,
    objects: ObjectStore | None = None,
    seeds: int = 2,
    trial: TrialReport | None = None,
) -> None:
    """Writes the HTML page that explains a decision.

    Args:
        later: The decisions that followed on the same proposal, or None if it is in no library.
        atomic: The whole atomic probe, if that was finished after the verdict. It is shown in place of its start.
        objects: Where the ECMs of both arms lie. With it, the page shows what skills that read images saw, and the
            hand-overs of the first comparison in which the candidate lost a seed.
        seeds: On how many lost seeds of each comparison it shows that, and on how many gained ones. With 0,
            no episode is run again.
        trial: That of its proposal on the robots, if it has had one.
    """
    evidence = Evidence.model_validate((atomic.within(decision) if atomic else decision).evidence)
    losing = [each for each in evidence.comparisons if each.probe == "composition" and each.lost][:1]
    hand_overs = hand_overs_of(losing[0], objects) if losing and objects and seeds else HandOvers([])
    save_page(
        path,
        "explain.html",
        decision=decision,
        later=later,
        evidence=evidence,
        sights=[sights_of(each, objects, seeds) if objects else Sights([]) for each in evidence.comparisons],
        atomic=atomic,
        trial=trial,
        losing=losing,
        hand_overs=hand_overs,
        failure_rows=_failure_rows,
        difference_plot=difference_plot,
        phase_plot=phase_plot,
    )


def _failure_rows(comparison: Comparison) -> list[tuple[str, str, int, int]]:
    """Each phase and cause with the reference's count and the candidate's. What the candidate adds most comes first."""
    arms = comparison.reference, comparison.candidate
    old, new = ({(each.phase, each.cause): each.count for each in arm.failures} for arm in arms)
    return sorted(((*key, old.get(key, 0), new.get(key, 0)) for key in new | old), key=lambda row: row[2] - row[3])
