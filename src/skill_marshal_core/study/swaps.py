"""Tables of success with one phase's ECM swapped, and the tests on them. See the paper's sections 4, 4.3 and 4.4."""

from __future__ import annotations

import itertools

import numpy as np

from skill_marshal_core.stats.significance import holm, paired_t, rank_correlation
from skill_marshal_core.study.cells import atomic_cell, paired_cell
from skill_marshal_core.study.estimates import Json, estimate
from skill_marshal_core.study.outcomes import Outcomes, Update


def swap_matrices(outcomes: Outcomes) -> Json:
    """For each phase, the success of every version with every version's ECM in that phase, and the tests on it.

    A phase whose ECM never changes is left out, so it does not count in Holm's correction.
    """
    updates, swaps = outcomes.updates, {}
    for phase in outcomes.swapped:
        if own := [update for update in updates if update.phase == phase]:
            swaps[phase] = _matrix(outcomes, phase) | _tests(outcomes, own)
    tested = [swap for swap in swaps.values() if swap["p"] is not None]
    for swap, adjusted in zip(tested, holm([swap["p"] for swap in tested]), strict=True):
        swap["p_holm"] = adjusted
    return swaps


def _matrix(outcomes: Outcomes, phase: str) -> Json:
    versions, ecms = outcomes.versions, outcomes.ecms(phase)
    columns = {new: estimate(outcomes.pooled(paired_cell(phase, old, new) for old in versions)) for new in versions}
    alone, composed = [outcomes.rate(atomic_cell(phase, v)) for v in ecms], [columns[v]["rate"] for v in ecms]
    pairs = itertools.permutations(range(len(ecms)), 2)
    ranked = [composed[better] > composed[worse] for better, worse in pairs if alone[better] > alone[worse]]
    return {
        "cells": {
            old: {new: estimate(outcomes.success[paired_cell(phase, old, new)]) for new in versions} for old in versions
        },
        "columns": columns,
        "spread": max(composed) - min(composed),
        "rank_correlation": rank_correlation(alone, composed),
        "atomic_rank_predicts": all(ranked) if ranked else None,
    }


def _tests(outcomes: Outcomes, updates: list[Update]) -> Json:
    """Tests whether a phase's swaps change mean success, and measures how far they widen its variance.

    The t-test pairs, seed by seed, the mean before the updates with the mean after them.
    """
    before, after = ([update.composed[side] for update in updates] for side in (0, 1))
    gains = sum(outcomes.success[new] - outcomes.success[old] for old, new in zip(before, after, strict=True))
    found: Json = {"mean_change": float(np.mean(gains)) / len(updates)}
    found |= dict.fromkeys(("t", "p", "p_holm", "variance_inflation", "untested"))
    if {outcomes.program[cell] for cell in after} <= {outcomes.program[cell] for cell in before}:
        return found | {"untested": "the versions differ in this phase alone, so a swap only gives another version"}
    old, new = (outcomes.pooled(cells).sum(axis=1) for cells in (before, after))
    if np.ptp(old) and len(new) > 1:
        found["variance_inflation"] = float(new.var(ddof=1) / old.var(ddof=1))
    if (result := paired_t(np.asarray(gains))) is None:
        return found | {"untested": "the mean change is the same on every seed"}
    return found | {"t": result[0], "p": result[1]}
