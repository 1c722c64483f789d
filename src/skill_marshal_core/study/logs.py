"""Logs what each ECM does in its phase, for the behavioural measures.

The file has four arrays for each `phase|version|`. `handoff` (episodes, features), `smoothness` and `path_length`
(episodes,) come from the compositions that hold that ECM in the swap matrix. `actions` (states, size) are its answers
to one set of states, which the unswapped compositions visited.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.matchups import program_key
from skill_marshal_core.files import read_file, write_file
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.engine import share_out
from skill_marshal_core.sim.progress import Report
from skill_marshal_core.sim.rollout import Moment, World, rollout
from skill_marshal_core.sim.software import software_of
from skill_marshal_core.sim.versions import source_digest
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.study.cells import Cell, atomic_cell

LOGS = "behaviour.safetensors"
STATES = 256
"""How many states are kept of each composition, evenly spread over its logged steps."""
_MAX_BYTES = 4 << 30

Arrays = dict[str, np.ndarray]


def read_logs(path: Path) -> Arrays:
    try:
        return safetensors.numpy.load(read_file(path, _MAX_BYTES))
    except safetensors.SafetensorError as error:
        raise MarshalError(Code.BAD_FILE, f"{path} is damaged ({error}); 'study run' writes it again") from None


def record_logs(
    programs: Mapping[Cell, Program], seeds: np.ndarray, engine: str, workers: int, folder: Path, report: Report
) -> int:
    """Runs the paired cells on this machine, and writes their logs. Returns the control steps simulated.

    A study that ran on `warp` is logged on `native`.
    """
    paired = {cell: program for cell, program in programs.items() if cell.experiment == "paired"}
    distinct, stock = list(dict.fromkeys(paired.values())), engine == "stock"
    log = functools.partial(_cached_log, seeds=seeds, stock=stock, cache=folder / "cache")
    logs, simulated = {}, 0
    route_warnings_to_log()
    # Threads gain nothing where the simulator's Python takes part in each step.
    is_batched = decide("stock" if stock else "native", distinct[0].task).world == "batched"
    with ThreadPoolExecutor(workers if is_batched else 1) as pool:
        report("logs", 0, len(distinct))
        for program, (arrays, steps) in zip(distinct, pool.map(log, distinct), strict=True):
            logs[program], simulated = arrays, simulated + steps
            report("logs", len(logs), len(distinct))

    unswapped = dict.fromkeys(program for cell, program in paired.items() if cell.primary == cell.alternative)
    states = np.concatenate([logs[program]["states"] for program in unswapped])
    holders: dict[tuple[str, str], dict[Program, None]] = defaultdict(dict)
    for cell, program in paired.items():
        holders[cell.swap_set, cell.alternative][program] = None
    arrays = {}
    for (phase, version), holding in holders.items():
        run = programs[atomic_cell(phase, version)].start(np.arange(len(states)), states)
        arrays[f"{phase}|{version}|actions"] = run.act(states, np.ones(len(states), bool)).actions
        for name in ("handoff", "smoothness", "path_length"):
            arrays[f"{phase}|{version}|{name}"] = np.concatenate([logs[each][f"{phase}|{name}"] for each in holding])
    write_file(folder / LOGS, safetensors.numpy.save(arrays))
    return simulated


def _cached_log(program: Program, seeds: np.ndarray, stock: bool, cache: Path) -> tuple[Arrays, int]:
    versions = software_of([program], "stock" if stock else "native"), source_digest("study/logs.py")
    path = cache / f"{digest_of([program_key(program), seeds.tolist(), stock, versions])}.safetensors"
    program.verify()
    try:
        return read_logs(path), 0
    except MarshalError:
        pass
    from skill_marshal_core.sim.worlds import open_world

    world = open_world(program.task, "stock" if stock else "native")
    batches = [_log_batch(world, program, batch) for batch in share_out(seeds, 1, world.batch)]
    arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    steps = len(arrays["states"])
    arrays["states"] = arrays["states"][np.linspace(0, steps - 1, min(STATES, steps)).astype(int)]
    program.verify()
    if program.pinned:
        write_file(path, safetensors.numpy.save(arrays))
    return arrays, steps


def _log_batch(world: World, program: Program, seeds: np.ndarray) -> Arrays:
    """Runs one batch of seeds, and returns the states visited and each phase's measures.

    A phase is logged in its first round, in the episodes that reach it. Smoothness takes two steps of it.
    """
    count, task = len(seeds), program.task
    idle = np.zeros((count, task.layout.width))
    steps: list[tuple[np.ndarray, ...]] = []

    def keep(moment: Moment) -> None:
        phase = np.where(moment.active, moment.turn.phase, -1)
        steps.append((phase, moment.observed.copy(), moment.turn.actions.copy(), moment.frame.features.copy()))

    rollout(world, program, seeds, watch=keep)
    steps.append((np.full(count, -1), idle, np.zeros((count, task.action_size)), idle))  # There may be no other step.
    phases, observed, actions, after = (np.stack(each, axis=1) for each in zip(*steps, strict=True))
    moves = np.linalg.norm(np.diff(after, axis=1, prepend=observed[:, :1]), axis=2)
    jerks = np.linalg.norm(np.diff(actions, axis=1), axis=2)
    arrays = {"states": observed[phases >= 0]}
    for number, phase in enumerate(program.composition.phases):
        inside = phases == number
        reached, followed = inside.any(axis=1), inside[:, 1:] & inside[:, :-1]
        last = np.where(inside, np.arange(inside.shape[1]), 0).max(axis=1)
        arrays[f"{phase.name}|handoff"] = after[reached, last[reached]]
        arrays[f"{phase.name}|path_length"] = moves.sum(axis=1, where=inside)[reached]
        counts = followed.sum(axis=1)
        arrays[f"{phase.name}|smoothness"] = jerks.sum(axis=1, where=followed)[counts > 0] / counts[counts > 0]
    return arrays
