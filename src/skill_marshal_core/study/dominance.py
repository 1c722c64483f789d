"""Finds an ECM that stands above the rest, and its effect on compositions. See the paper's sections 4.1, 4.2 and 5."""

from __future__ import annotations

from skill_marshal_core.stats.significance import mcnemar_p
from skill_marshal_core.study.cells import Cell, atomic_cell, atomic_cells, paired_cells, subset_cells
from skill_marshal_core.study.estimates import Json, contrast
from skill_marshal_core.study.outcomes import Outcomes

EDGE = 5
"""Atomic rates within this many points of 100 are saturated, and within this many of 0 failing."""
LEVEL = 0.05


def dominance(outcomes: Outcomes) -> Json:
    """Finds the dominant ECM, or says why there is none.

    The one that does best alone is dominant if McNemar's test sets it apart from the next. ECMs that all versions share
    do not compete.
    """
    varied = [phase for phase in outcomes.phases if len(outcomes.ecms(phase)) > 1]
    rivals = sorted(outcomes.distinct(atomic_cells(varied, outcomes.versions)), key=outcomes.rate, reverse=True)
    if not rivals:
        return _none("all_shared", "every version has the same ECMs")
    best, second, worst = (outcomes.success[rivals[place]] for place in (0, 1, -1))
    if 100 * worst.sum() >= (100 - EDGE) * len(worst):
        return _none("saturated", f"the task is saturated, with every ECM at {worst.mean():.1%} or more alone")
    if 100 * best.sum() <= EDGE * len(best):
        return _none("all_failing", f"all are failing, with no ECM above {best.mean():.1%} alone")
    p = mcnemar_p(int((best > second).sum()), int((best < second).sum()))
    leader, chaser = (f"{cell.swap_set} of version {cell.primary}" for cell in rivals[:2])
    rates = f"succeeds alone {best.mean():.1%} of the time, against {second.mean():.1%} for {chaser}"
    if p >= LEVEL:
        return _none("no_clear_lead", f"the best, {leader}, {rates}, which may be chance (p = {p:.2g})")
    return {
        "status": "dominant",
        "reason": f"The dominant ECM is {leader}: it {rates}",
        "phase": rivals[0].swap_set,
        "version": rivals[0].primary,
        "lead": float(best.mean() - second.mean()),
        "p": p,
        "effect": _effect(outcomes, rivals[0]),
    }


def _none(status: str, cause: str) -> Json:
    return {"status": status, "reason": f"No ECM is dominant: {cause}"} | dict.fromkeys(
        ("phase", "version", "lead", "p", "effect")
    )


def _effect(outcomes: Outcomes, dominant: Cell) -> Json | None:
    """Compares compositions with and without the ECM, in the subsets that swap it or else its phase's swap matrix."""
    phase = dominant.swap_set

    def has_it(version: str) -> bool:
        return outcomes.program[atomic_cell(phase, version)] == outcomes.program[dominant]

    pairs = [pair for pair in outcomes.pairs if phase in outcomes.subset_phases and has_it(pair[0]) != has_it(pair[1])]
    cells = [cell for pair in pairs for cell in subset_cells(outcomes.subset_phases, *pair)]
    if not cells and phase in outcomes.swapped:
        cells = paired_cells([phase], outcomes.versions)
    inside = [cell for cell in cells if has_it(cell.alternative if phase in cell.phases else cell.primary)]
    outside = [cell for cell in cells if cell not in inside]
    return contrast(outcomes.pooled(inside), outcomes.pooled(outside)) if cells else None


def subset_splits(outcomes: Outcomes) -> Json:
    """For each phase and pair of versions, success with and without that phase swapped. The paper's Table 2."""
    splits: Json = {}
    for phase in outcomes.subset_phases:
        for primary, alternative in outcomes.pairs:
            cells = list(subset_cells(outcomes.subset_phases, primary, alternative))
            alone = cells[0]._replace(phases=frozenset([phase]))
            if outcomes.program[alone] != outcomes.program[cells[0]]:
                groups = (outcomes.pooled(c for c in cells if (phase in c.phases) == side) for side in (True, False))
                pair = {"primary": primary, "alternative": alternative}
                splits.setdefault(phase, []).append(pair | contrast(*groups))
    return splits
