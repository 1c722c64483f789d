"""Scores the paper's seven selectors on the recorded episodes, as in its section 7.

A selector is a rule that accepts or rejects an update. An oracle is the rule that defines the right answer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skill_marshal_core.evaluation.selectors.fixed_sample import Counts, accepts_recorded, falls_back, within_tolerance
from skill_marshal_core.stats.intervals import bootstrap_interval
from skill_marshal_core.stats.significance import mcnemar_p, sign_flip_p
from skill_marshal_core.study.cells import Cell
from skill_marshal_core.study.estimates import Json
from skill_marshal_core.study.outcomes import Outcomes

SELECTORS = {
    "naive": ("naive", 0),
    "freeze": ("freeze", 0),
    "atomic_only": ("atomic_only", 0),
    **{f"hybrid_{margin}": ("hybrid", margin) for margin in (10, 20, 30)},
    "full_reval": ("full_reval", 0),
}
"""The governor's selector and the margin behind each name."""
ORACLES = ("strict", "tolerant", "reward", "mixed")


class Event(NamedTuple):
    """One update as the selectors see it. `cluster` names the ECM swapped in, and `good` is the oracle's verdict."""

    cluster: object
    atomic: Counts
    composed: Counts
    good: bool


Events = dict[str, list[Event]]
"""The events under each oracle, by the oracle's name."""


def count_successes(outcomes: Outcomes, cells: tuple[Cell, Cell]) -> Counts:
    """The successes of the old cell and of the new one, and the episodes in each."""
    old, new = (outcomes.success[cell] for cell in cells)
    return int(old.sum()), int(new.sum()), len(old)


def _mean_rewards(outcomes: Outcomes, cells: tuple[Cell, Cell]) -> Counts:
    """Two cells' mean rewards as counts out of 100, so that a unit of reward is a point, as in the authors' code."""
    old, new = (float(outcomes.reward[cell].mean()) for cell in cells)
    return old, new, 100


def oracle_events(outcomes: Outcomes, tau: float, all_failing: bool) -> Events:
    """Lists a task's updates under each oracle, with that oracle's verdict on them.

    Under `reward` the selectors read rewards too. `mixed` is `reward` where all ECMs fail, and else `strict`.
    """
    events: Events = {oracle: [] for oracle in ORACLES}
    for update in outcomes.updates:
        cluster = outcomes.task, update.phase, outcomes.program[update.atomic[1]]
        atomic, composed = (count_successes(outcomes, cells) for cells in (update.atomic, update.composed))
        events["strict"].append(Event(cluster, atomic, composed, composed[1] > composed[0]))
        events["tolerant"].append(Event(cluster, atomic, composed, within_tolerance(*composed, tau)))
        if outcomes.reward:
            atomic, composed = (_mean_rewards(outcomes, cells) for cells in (update.atomic, update.composed))
            events["reward"].append(Event(cluster, atomic, composed, composed[1] > composed[0]))
    events["mixed"] = events["reward" if all_failing and outcomes.reward else "strict"]
    return events


def score_selectors(events: Events, tau: float) -> Json:
    """Counts how often each selector agrees with each oracle. Shares, intervals and tests go under `oracles`."""
    scores: Json = {}
    for name in SELECTORS if events["strict"] else ():
        oracles = {oracle: _score(name, each, tau) for oracle, each in events.items() if each}
        matches = {f"match_{oracle}": oracles[oracle]["matches"] if oracle in oracles else None for oracle in ORACLES}
        scores[name] = {**matches, "fallbacks": oracles["strict"]["fallbacks"], "oracles": oracles}
    return scores


def _matches(name: str, events: Sequence[Event], tau: float) -> np.ndarray:
    selector, margin = SELECTORS[name]
    return np.array([accepts_recorded(selector, e.atomic, e.composed, tau, margin) == e.good for e in events], int)


def _score(name: str, events: Sequence[Event], tau: float) -> Json:
    selector, margin = SELECTORS[name]
    own, full = _matches(name, events, tau), _matches("full_reval", events, tau)
    fallbacks = sum(falls_back(selector, [event.atomic], margin) for event in events)
    return {
        "updates": len(events),
        "matches": int(own.sum()),
        "rate": float(own.mean()),
        "interval": bootstrap_interval(own),
        "fallbacks": fallbacks,
        "cost": fallbacks / len(events),
        "against_full_reval": None if name == "full_reval" else _compare(own, full, events),
    }


def _compare(own: np.ndarray, full: np.ndarray, events: Sequence[Event]) -> Json:
    """McNemar's test on the updates, and the permutation test on the clusters of them that swap in one ECM."""
    table = Counter(zip(own.tolist(), full.tolist(), strict=True))
    leads: Counter[object] = Counter()
    for event, lead in zip(events, (full - own).tolist(), strict=True):
        leads[event.cluster] += lead
    signs = Counter(np.sign(list(leads.values())).tolist())
    return {
        "mcnemar": {
            "both": table[1, 1],
            "only_selector": table[1, 0],
            "only_full_reval": table[0, 1],
            "neither": table[0, 0],
            "p": mcnemar_p(table[1, 0], table[0, 1]),
        },
        "permutation": {
            "favour_full_reval": signs[1],
            "tied": signs[0],
            "favour_selector": signs[-1],
            "p": sign_flip_p(list(leads.values())),
        },
    }
