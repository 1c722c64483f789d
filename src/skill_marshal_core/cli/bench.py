"""`skill-marshal bench`, which measures how fast the simulation engines run."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Group
from rich.table import Column, Table

from skill_marshal_core.api.lookup import find_program
from skill_marshal_core.bench.workload import CHUNKS, UNTRAINED, by_camera, untrained, workload
from skill_marshal_core.cli.options import AtomicOption, JsonOption, LibraryOption
from skill_marshal_core.cli.output import emit, progress_bars
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.schema import is_yaml_path, read_yaml, shipped_names
from skill_marshal_core.sim.cameras.graphics import renderer_of
from skill_marshal_core.sim.engine import usable_cores
from skill_marshal_core.sim.engines import require_simulator
from skill_marshal_core.sim.progress import Report
from skill_marshal_core.sim.versions import software
from skill_marshal_core.sim.warp.gpu import gpu_name
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.simulators import SIMULATORS
from skill_marshal_core.tasks.spec import load_task

if TYPE_CHECKING:
    from skill_marshal_core.bench.speed import Rate

_COLUMNS = ("stock", "bare", "native", "warp")


def bench(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Tasks or compositions, by name or file; by default all six."),
    ] = None,
    atomic: AtomicOption = None,
    episodes: Annotated[int, typer.Option(min=1, max=10**6, help="For native and bare mj_step.")] = 64,
    stock_episodes: Annotated[int, typer.Option(min=1, max=10**6, help="For stock.")] = 4,
    gpu_episodes: Annotated[int, typer.Option(min=1, max=10**7, help="For warp.")] = 8192,
    speed: Annotated[bool, typer.Option(help="Compare the engines' speeds.")] = True,
    scaling: Annotated[bool, typer.Option("--scaling", help="Compare two workers with one.")] = False,
    tenfold: Annotated[bool, typer.Option("--tenfold", help="Time and memory at ten times the episodes.")] = False,
    library: LibraryOption = None,
    as_json: JsonOption = False,
    cameras: Annotated[
        bool,
        typer.Option("--cameras", help="Drive by a small CNN on the wrist camera, or the task's; by default pick."),
    ] = False,
) -> None:
    """Measure the speed of the simulation engines.

    It compares stock (robosuite itself), bare mj_step (the physics alone), native (CPU) and warp (GPU).
    Where skills read images, it compares a probe with plain robosuite, which renders at every step.
    """
    require_simulator()
    from skill_marshal_core.sim.worlds import why_not_native

    if not (speed or scaling or tenfold):
        raise MarshalError(Code.BAD_PARAMETER, "--no-speed leaves nothing to measure; add --scaling or --tenfold")
    if scaling and usable_cores() < 2:
        raise MarshalError(Code.BAD_PARAMETER, "--scaling needs two cores, and this process may use one")
    if cameras and atomic:
        raise MarshalError(Code.BAD_PARAMETER, "--cameras brings its own network; leave it out to time --atomic's")
    drivers = {
        name: _driver(name, atomic, library) for name in names or (["pick"] if cameras else shipped_names("tasks"))
    }
    if cameras:
        drivers = {f"{name}, chunks of {n}": by_camera(each.task, n) for name, each in drivers.items() for n in CHUNKS}
    for name, driver in drivers.items():
        if (scaling or tenfold) and (obstacle := why_not_native(driver.task)):
            raise MarshalError(Code.BAD_PARAMETER, f"--scaling and --tenfold cannot run {name}: {obstacle}")

    results: dict[str, dict[str, Any]] = {}
    with progress_bars() as report:
        for name, driver in drivers.items():
            results[name] = {"driver": _kind(driver)}
            if speed and driver.images_read:
                results[name]["cameras"] = _camera_speeds(driver, episodes, stock_episodes, report)
            elif speed:
                results[name] |= _speeds(driver, episodes, stock_episodes, gpu_episodes, report)
            if scaling:
                results[name]["scaling"] = _scaling(driver, episodes, report)
            if tenfold:
                results[name]["tenfold"] = _tenfold(driver, episodes, report)
    machine = {"platform": platform.platform(), "cores": usable_cores(), "gpu": gpu_name()}
    versions = dict(software("native"))
    for driver in drivers.values():
        versions |= renderer_of(driver.task) if driver.images_read else {}
    blind = {name: result for name, result in results.items() if "native" in result}
    shown = Group(*([_table(blind)] if blind else []), *_notes(results))
    emit(as_json, {"machine": machine, "software": versions, "results": results}, shown)


def _driver(name: str, atomic: Path | None, library: Path | None) -> Program:
    program = _find(name, atomic, library)
    if SIMULATORS[program.task.simulator].engine:
        cause = f"bench compares robosuite's engines, and the simulator of {name} is {program.task.simulator}"
        raise MarshalError(Code.BAD_PARAMETER, f"{cause}; see docs/{program.task.simulator}.md")
    return program


def _find(name: str, atomic: Path | None, library: Path | None) -> Program:
    tasks = shipped_names("tasks")
    if name in tasks and atomic is None:
        return workload(name)
    if atomic is None and is_yaml_path(name) and "phases" not in read_yaml(name):
        return untrained(load_task(name))
    try:
        return find_program(name, atomic, library)
    except MarshalError as error:
        if error.code != Code.UNKNOWN_COMPOSITION:
            raise
        raise MarshalError(error.code, f"{unknown('task', name, tasks)}, or a composition") from None


def _kind(driver: Program) -> str:
    return "untrained network" if driver.composition.skills == [UNTRAINED] else "skills"


def _rate(rate: Rate) -> dict[str, float]:
    return {**rate._asdict(), "steps_per_second": rate.per_second}


def _speeds(driver: Driver, episodes: int, stock_episodes: int, gpu_episodes: int, report: Report) -> dict[str, Any]:
    from skill_marshal_core.bench.speed import measure_speeds

    speeds = measure_speeds(driver, episodes, stock_episodes, gpu_episodes, report)
    return {
        **{name: _rate(speeds.rates[name]) if name in speeds.rates else None for name in _COLUMNS},
        "not_measured": speeds.missing,
        "native_over_stock": speeds.native_over("stock"),
        "native_over_bare": speeds.native_over("bare"),
        "bare_strayed": speeds.strayed,
    }


def _camera_speeds(driver: Program, episodes: int, plain_episodes: int, report: Report) -> dict[str, Any]:
    from skill_marshal_core.bench.cameras import measure_cameras

    speeds = measure_cameras(driver, episodes, plain_episodes, report)
    ratio = speeds.probe.per_second / speeds.plain.per_second
    return {**speeds._asdict(), "plain": _rate(speeds.plain), "probe": _rate(speeds.probe), "probe_over_plain": ratio}


def _scaling(driver: Driver, episodes: int, report: Report) -> dict[str, float]:
    from skill_marshal_core.bench.scaling import two_workers

    scaling = two_workers(driver, episodes, report)
    return {**scaling._asdict(), "native_over_control": scaling.native / scaling.control}


def _tenfold(driver: Driver, episodes: int, report: Report) -> list[dict[str, float]]:
    from skill_marshal_core.bench.scaling import tenfold

    return [{**_rate(rate), "peak_memory": memory} for rate, memory in tenfold(driver, episodes, report)]


def _table(results: dict[str, dict[str, Any]]) -> Table:
    headings = (*_COLUMNS, "native/stock", "native/bare")
    columns = (Column(heading, justify="right") for heading in headings)
    table = Table("", *columns, title="Control steps a second; on the CPU, for one core", box=None)
    for name, result in results.items():
        rates = (f"{result[column]['steps_per_second']:,.0f}" if result[column] else "-" for column in _COLUMNS)
        forms = {"native_over_stock": ".1f", "native_over_bare": ".0%"}
        ratios = ("-" if result[key] is None else format(result[key], form) for key, form in forms.items())
        table.add_row(name, *rates, *ratios)
    return table


def _notes(results: dict[str, dict[str, Any]]) -> list[str]:
    notes = []
    for name, result in results.items():
        notes += [f"{column} was not measured: {why}" for column, why in result.get("not_measured", {}).items()]
        if seen := result.get("cameras"):
            notes.append(
                f"{name}: {seen['engine']} takes {seen['probe']['steps_per_second']:,.0f} steps a CPU second and "
                f"plain robosuite {seen['plain']['steps_per_second']:,.1f}, so it is {seen['probe_over_plain']:.1f} "
                f"times as fast, after {seen['start_up']:.1f} s to start"
            )
        if scaling := result.get("scaling"):
            notes.append(
                f"{name}: two workers are {scaling['native']:.2f} times as fast as one, and plain arithmetic "
                f"{scaling['control']:.2f} ({scaling['native_over_control']:.0%})"
            )
        for run in result.get("tenfold", ()):
            notes.append(
                f"{name}: {run['episodes']:,} episodes, {run['steps']:,} steps, {run['seconds']:.1f} CPU seconds, "
                f"{run['peak_memory'] / 1e6:,.0f} MB at the peak"
            )
    return list(dict.fromkeys(notes))
