"""Measures how a phase's ECMs behave, from a run's logs. See the paper's section 6 and appendix E."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.stats.intervals import bootstrap_interval
from skill_marshal_core.study.estimates import Json
from skill_marshal_core.study.logs import LOGS, Arrays
from skill_marshal_core.study.outcomes import Outcomes

LARGEST_FIRST = ("action_distance", "width", "shift", "wasserstein")
SMALLEST_FIRST = ("smoothness", "path_length")


def behaviour(outcomes: Outcomes, logs: Arrays, dominant: Json) -> Json:
    """Computes each ECM's behavioural measures, and the dominant ECM's rank on each.

    A measure is None for an ECM whose phase was reached in fewer than two logged episodes.
    """
    phases = {}
    for phase in outcomes.swapped:
        try:
            logged = {
                name: {version: logs[f"{phase}|{version}|{name}"] for version in outcomes.ecms(phase)}
                for name in ("actions", "handoff", *SMALLEST_FIRST)
            }
        except KeyError as error:
            raise MarshalError(Code.BAD_FILE, f"{LOGS} lacks {error}, so it is from another study") from None
        phases[phase] = _measures(logged)
    ranks = None
    if dominant["phase"] in phases:
        ecms = phases[dominant["phase"]]["ecms"]
        own = ecms[dominant["version"]]
        ranks = {name: _rank(name, own, list(ecms.values())) for name in LARGEST_FIRST + SMALLEST_FIRST}
        everyone = [each for phase in phases.values() for each in phase["ecms"].values()]
        ranks["action_distance_overall"] = _rank("action_distance", own, everyone)
    return {"phases": phases, "dominant_ranks": ranks}


def _measures(logged: Mapping[str, Arrays]) -> Json:
    actions, handoffs = ({v: rows for v, rows in logged[n].items() if len(rows) > 1} for n in ("actions", "handoff"))
    distances = _between(actions, lambda one, other: np.linalg.norm(one - other, axis=1).mean())
    wasserstein = _between(handoffs, _wasserstein)
    ecms: Json = {version: dict.fromkeys(LARGEST_FIRST + SMALLEST_FIRST) for version in logged["actions"]}
    for version, found in ecms.items():
        found["episodes"] = len(logged["handoff"][version])
        for name, matrix in (("action_distance", distances), ("wasserstein", wasserstein)):
            if version in matrix and len(matrix) > 1:
                found[name] = sum(matrix[version].values()) / (len(matrix) - 1)
        if version in handoffs:
            centre = np.concatenate(list(handoffs.values())).mean(axis=0)
            found["width"] = float(handoffs[version].var(axis=0, ddof=1).sum())
            found["shift"] = float(np.linalg.norm(handoffs[version].mean(axis=0) - centre))
        for name in SMALLEST_FIRST:
            enough = len(values := logged[name][version]) > 1
            found[name] = float(values.mean()) if enough else None
            found[f"{name}_interval"] = bootstrap_interval(values) if enough else None
    return {"ecms": ecms, "action_distances": distances, "wasserstein_distances": wasserstein}


def _between(samples: Arrays, distance: Callable[[np.ndarray, np.ndarray], float]) -> dict[str, dict[str, float]]:
    return {a: {b: float(distance(one, other)) for b, other in samples.items()} for a, one in samples.items()}


def _wasserstein(one: np.ndarray, other: np.ndarray) -> float:
    """Wasserstein-2 between Gaussians with diagonal covariance, fitted to two samples (episodes, features)."""
    means, spreads = one.mean(axis=0) - other.mean(axis=0), one.std(axis=0, ddof=1) - other.std(axis=0, ddof=1)
    return float(np.linalg.norm([means, spreads]))


def _rank(name: str, own: Json, everyone: list[Json]) -> Json | None:
    if own[name] is None:
        return None
    sign, values = 1 if name in LARGEST_FIRST else -1, [each[name] for each in everyone if each[name] is not None]
    return {"rank": 1 + sum(sign * value > sign * own[name] for value in values), "of": len(values)}
