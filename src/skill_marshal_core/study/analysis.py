"""The whole analysis as plain data, which is both the JSON report and what the page shows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.sim.progress import Report
from skill_marshal_core.stats.intervals import DRAWS
from skill_marshal_core.study.behaviour import behaviour
from skill_marshal_core.study.cells import atomic_cell
from skill_marshal_core.study.dominance import dominance, subset_splits
from skill_marshal_core.study.estimates import Json, estimate
from skill_marshal_core.study.logs import LOGS, Arrays, read_logs
from skill_marshal_core.study.outcomes import Outcomes
from skill_marshal_core.study.reader import OUTCOMES, read_outcomes
from skill_marshal_core.study.resampling import Trials, list_trials, resample, score_trials
from skill_marshal_core.study.selectors import ORACLES, Events, oracle_events, score_selectors
from skill_marshal_core.study.swaps import swap_matrices

FEW_EPISODES = 300
"""The episodes a cell needs for resampling. With fewer, its rate is unsure by more than the default tolerance."""


def analyze(paths: Sequence[Path], settings: Settings, draws: int = 0, report: Report | None = None) -> Json:
    """Computes the paper's tables and tests for every task in `paths`.

    Args:
        paths: Outcomes files, or the folders of runs.
        draws: If above 0, the selectors are also scored on this many resamples of each update.
        report: Called with the progress of the resampling.
    """
    tasks: Json = {}
    all_events: Events = {oracle: [] for oracle in ORACLES}
    all_trials: list[Trials] = []
    for outcomes, logs in _read(paths):
        found = tasks[outcomes.task] = _describe(outcomes, logs)
        events = oracle_events(outcomes, settings.tau, found["dominant"]["status"] == "all_failing")
        updates, trials = outcomes.updates, []
        for update in updates if draws else ():
            trials.append(resample(outcomes, update, settings, draws))
            if report:
                report(f"resampling {outcomes.task}", len(trials), len(updates))
        resampled = score_trials(trials, settings)
        found["updates"], found["selectors"] = len(updates), score_selectors(events, settings.tau)
        found["resampled"] = resampled and resampled | {"by_update": list_trials(trials)}
        if trials and found["episodes"]["paired"] < FEW_EPISODES:
            found["notes"].append(f"Only {found['episodes']['paired']} episodes a cell stand as the truth")
        all_events = {oracle: all_events[oracle] + events[oracle] for oracle in ORACLES}
        all_trials += trials
    terms = settings.model_dump(include={"tau", "episodes", "alpha", "max_pairs", "min_success"})
    return {
        "settings": {**terms, "bootstrap_draws": DRAWS, "resampling_draws": draws},
        "updates": len(all_events["strict"]),
        "selectors": score_selectors(all_events, settings.tau),
        "resampled": score_trials(all_trials, settings),
        "tasks": tasks,
    }


def _read(paths: Sequence[Path]) -> list[tuple[Outcomes, Arrays | None]]:
    found = []
    sources: dict[str, Path] = {}
    for path in paths:
        logs = read_logs(path / LOGS) if (path / LOGS).is_file() else None
        for outcomes in read_outcomes(path / OUTCOMES if path.is_dir() else path):
            if outcomes.task in sources:
                both = f"{sources[outcomes.task]} and {path} both hold task '{outcomes.task}'"
                raise MarshalError(Code.BAD_PARAMETER, f"{both}; analyze them one at a time")
            sources[outcomes.task] = path
            found.append((outcomes, logs))
    return found


def _describe(outcomes: Outcomes, logs: Arrays | None) -> Json:
    dominant = dominance(outcomes)
    shared = [phase for phase in outcomes.phases if len(outcomes.ecms(phase)) == 1]
    unswapped = [phase for phase in outcomes.phases if phase not in shared + outcomes.swapped]
    notes = {
        f"Every version has the same ECM for {', '.join(shared)}, so swapping there is no update": shared,
        f"There are no paired cells for {', '.join(unswapped)}, so those updates are not scored": unswapped,
        "There are no swap subsets": not outcomes.pairs,
        "There are no rewards, so there is no reward oracle": not outcomes.reward,
        "The behavioural measures are left out; they need the folder of a run with logs": logs is None,
    }
    return {
        "phases": outcomes.phases,
        "shared_phases": shared,
        "versions": outcomes.versions,
        "episodes": {cell.experiment: len(successes) for cell, successes in outcomes.success.items()},
        "notes": [note for note, applies in notes.items() if applies],
        "atomic": {
            phase: {version: estimate(outcomes.success[atomic_cell(phase, version)]) for version in outcomes.versions}
            for phase in outcomes.phases
        },
        "dominant": dominant,
        "subsets": subset_splits(outcomes),
        "swaps": swap_matrices(outcomes),
        "behaviour": None if logs is None else behaviour(outcomes, logs, dominant),
    }
