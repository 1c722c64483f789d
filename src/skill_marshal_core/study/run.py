"""Records a study's episodes in a folder. What was run before comes from the folder's cache."""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import broken_reason
from skill_marshal_core.evaluation.matchups import program_key
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.files import write_file
from skill_marshal_core.sim.choice import with_reward
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.progress import Report
from skill_marshal_core.study.cells import Cell, atomic_cells, paired_cells, subset_cells
from skill_marshal_core.study.logs import LOGS, record_logs
from skill_marshal_core.study.reader import COLUMNS, OUTCOMES
from skill_marshal_core.study.spec import Study

CHUNK = {"stock": 30, "native": 250, "warp": 4000, "gymnasium": 250}
"""For each engine, how many seeds are cached together, which is the most that a killed run loses."""
MOST_SUBSETS = 10_000


class Summary(NamedTuple):
    """What a run of a study recorded, and where.

    `programs` counts the distinct ones among the `cells`, and `steps` the control steps simulated this time.
    """

    outcomes: str
    engine: str
    cells: int
    programs: int
    episodes: int
    steps: int


def plan(study: Study) -> dict[Cell, Program]:
    """Lists a study's cells, each with the program that it runs.

    Cells with the same ECMs share one object, and a phase that never varies is not swapped.
    """
    versions, varied = list(study.ecms), study.varied
    pairs = list(itertools.combinations(versions, 2)) if study.file.pairs is None else study.file.pairs
    if (count := len(pairs) * 2 ** len(varied)) > MOST_SUBSETS:
        raise MarshalError(
            Code.BAD_CONFIG,
            f"{len(varied)} varied phases make {count:,} swap subsets, over the limit of {MOST_SUBSETS:,}; "
            "list fewer 'pairs', or none with 'pairs: []'",
        )
    cells = atomic_cells(study.phases, versions) + paired_cells(varied, versions)
    cells += [cell for pair in pairs for cell in subset_cells(varied, *pair)]
    alone, programs = atomic(study.composition.task), {}
    distinct: dict[str, Program] = {}
    for cell in cells:
        swapped = {phase: study.ecms[cell.alternative][phase] for phase in cell.phases}
        if cell.experiment == "atomic":
            program = Program(alone, dict(zip(alone.skills, swapped.values(), strict=True)))
        else:
            program = Program(study.composition, {**study.ecms[cell.primary], **swapped})
        programs[cell] = distinct.setdefault(program_key(program), program)
    return programs


def run_study(study: Study, folder: Path, engines: Engines, engine_name: str, report: Report) -> Summary:
    """Runs every cell of a study, and writes the outcomes file and then the behaviour logs in `folder`."""
    study = _rewarded(study)
    programs, cache = plan(study), folder / "cache"
    distinct = {program: cell for cell, program in reversed(programs.items())}
    seeds = study.file.first_seed + np.arange(study.file.episodes)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        prober = Prober(engines, engine_name, cache, report)
        engine = prober.engine_for(next(iter(programs.values())), len(seeds), stream="study")
        prober.begin("episodes", len(distinct) * len(seeds))
        episodes = {each: _run(prober, engine, each, seeds, distinct[each]) for each in reversed(distinct)}
        (folder / LOGS).unlink(missing_ok=True)
        write_file(folder / OUTCOMES, _outcomes_file(programs, episodes))
        steps = prober.simulated
        if study.file.logged:
            steps += record_logs(programs, seeds[: study.file.logged], engine.name, engines.workers, folder, report)
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write in {folder}: {error.strerror}") from error
    return Summary(str(folder / OUTCOMES), engine.name, len(programs), len(distinct), len(seeds), steps)


def _rewarded(study: Study) -> Study:
    task = with_reward(study.composition.task, "a study")
    return dataclasses.replace(study, composition=study.composition.model_copy(update={"task": task}))


def _run(prober: Prober, engine: Engine, program: Program, seeds: np.ndarray, cell: Cell) -> Episodes:
    parts = []
    for start in range(0, len(seeds), CHUNK[engine.name]):
        parts.append(prober.run(engine, program, seeds[start : start + CHUNK[engine.name]]))
        if reason := broken_reason(f"the cell {cell}", parts[-1]):
            raise MarshalError(Code.BAD_WEIGHTS, reason)
    return Episodes.join(parts)


def _outcomes_file(programs: Mapping[Cell, Program], episodes: Mapping[Program, Episodes]) -> bytes:
    """Formats the episodes as CSV.

    A reward is scaled to the whole horizon, as a plain sum would count against an episode that is done early.

    Every label is a `Name`, which cannot start a spreadsheet's formula.
    """
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow([*COLUMNS, "program"])
    for cell, program in programs.items():
        ran, key = episodes[program], f"p{program_key(program)[:12]}"
        labels = program.task.name, cell.experiment, cell.primary, cell.alternative, cell.swap_set
        rewards = ran.reward * program.task.horizon / np.maximum(ran.steps, 1)
        for seed, success, reward in zip(ran.seeds, ran.success, rewards, strict=True):
            writer.writerow([*labels, seed, int(success), f"{reward:.4f}", key])
    return stream.getvalue().encode()
