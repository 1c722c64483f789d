"""Options, output and look-ups that the commands share. Results go to stdout, all else to stderr."""

from __future__ import annotations

import getpass
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition, atomic, load_composition
from skill_marshal_core.ecm.format import Ecm, load_ecm
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.governance.probes import Report
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.schema import is_yaml_path, read_yaml, shipped_names
from skill_marshal_core.tasks.spec import Task, load_task

EXIT_REJECT, EXIT_BAD_INPUT, EXIT_INCONCLUSIVE, EXIT_INTERNAL = 1, 2, 3, 4

LibraryOption = Annotated[
    Path | None, typer.Option("--library", metavar="DIR", help="The library; by default $SKILL_MARSHAL_LIBRARY.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
EngineOption = Annotated[str, typer.Option("--engine", help="auto, stock, native or warp.")]
WorkersOption = Annotated[int, typer.Option("--workers", min=0, max=1024, help="Cores to use; 0 for all.")]
ClusterOption = Annotated[str, typer.Option("--cluster", metavar="ADDRESS", help="Spread seeds over this Ray cluster.")]
NoCacheOption = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write cached probes.")]
AtomicOption = Annotated[Path | None, typer.Option("--atomic", metavar="FILE", help="Let this ECM drive alone.")]
ActorOption = Annotated[str, typer.Option("--actor", "--by", help="Who asks; by default your login.")]
ReasonOption = Annotated[str, typer.Option("--reason", "--why", help="Why, for the record.")]

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def emit(as_json: bool, data: object, shown: RenderableType) -> None:
    """Prints a command's result, for a program or for a person."""
    if as_json:
        print(json.dumps(data))
    else:
        stdout.print(shown, soft_wrap=isinstance(shown, str))


def who(actor: str) -> str:
    try:
        return actor or getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


@contextmanager
def progress_bars() -> Iterator[Report]:
    """Gives a function of (stage, done, total) that keeps one bar for each stage, on a terminal."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bars:
        stages: dict[str, TaskID] = {}

        def report(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        yield report


def _library_if_any(folder: Path | None) -> AbstractContextManager[Library | None]:
    try:
        return Library(library_folder(folder))
    except MarshalError as error:
        if error.code == Code.EMPTY_LIBRARY:
            return nullcontext()
        raise


def _deployed(folder: Path | None) -> dict[str, Composition]:
    with _library_if_any(folder) as library:
        if library is None:
            return {}
        return {name: library.objects.composition(each) for name, each in library.ledger.live().compositions.items()}


def find_composition(name: str, folder: Path | None) -> Composition:
    """A deployed composition, else a shipped one, or the one in a YAML file."""
    deployed = _deployed(folder)
    known = sorted({*deployed, *shipped_names("compositions")})
    if name not in known and not is_yaml_path(name):
        raise MarshalError(Code.UNKNOWN_COMPOSITION, f"{unknown('composition', name, known)}, or a YAML file")
    return deployed.get(name) or load_composition(name)


def find_task(name: str, folder: Path | None) -> Task:
    """The task of a composition, or a task that is shipped or in a YAML file."""
    compositions = {*_deployed(folder), *shipped_names("compositions")}
    if name in compositions or (is_yaml_path(name) and "phases" in read_yaml(name)):
        return find_composition(name, folder).task
    return load_task(name)


def find_ecm(skill: str, folder: Path | None) -> Ecm:
    """A skill's active ECM, else the shipped one."""
    with _library_if_any(folder) as library:
        if library and (active := library.ledger.live().ecms.get(skill)):
            return library.objects.ecm(active.id)
    if not (path := shipped("skills", f"{skill}.safetensors")).is_file():
        raise MarshalError(Code.UNKNOWN_SKILL, f"the skill '{skill}' has no version yet; adopt one, or train it too")
    return load_ecm(path)


def find_program(name: str, alone: Path | None, folder: Path | None) -> Program:
    """A composition on the active release, or its task with the ECM in `alone` driving. That needs no library."""
    if alone is not None:
        task, ecm = find_task(name, folder), load_ecm(alone)
        task.check_fits(ecm, str(alone))
        return Program(atomic(task), {"atomic": ecm})
    composition = find_composition(name, folder)
    with Library(library_folder(folder)) as library:
        return library.objects.program(composition, library.active())
