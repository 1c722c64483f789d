"""`skill-marshal train`, which makes ECMs by imitation or by reinforcement learning."""

from __future__ import annotations

import glob
import importlib.util
import os
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
import yaml

from skill_marshal_core.api.lookup import find_composition, find_ecm, find_release, find_task
from skill_marshal_core.cli.consoles import stderr
from skill_marshal_core.cli.options import EngineOption, JsonOption, LibraryOption, parse_settings
from skill_marshal_core.cli.output import check_writable, emit, progress_bars
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError, unknown
from skill_marshal_core.files import write_file
from skill_marshal_core.schema import is_yaml_path
from skill_marshal_core.sim.progress import Report

if TYPE_CHECKING:
    from skill_marshal_core.training.job import Job

METHODS = ("sac", "distil")


def train(
    target: Annotated[str, typer.Argument(help="A task or a composition: its name or YAML file.")],
    out: Annotated[Path, typer.Option("--output", "-o", help="FILE.safetensors for one ECM, or a folder for many.")],
    method: Annotated[str, typer.Option(help="sac to learn from reward, or distil to imitate a script.")] = "sac",
    phase: Annotated[list[str] | None, typer.Option(help="Train only this phase; may be repeated.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="By default 42; for a folder, 42, 7, 123 and 2024.")] = None,
    features: Annotated[str, typer.Option(metavar="A,B,C", help="What the network reads.")] = "",
    start: Annotated[Path | None, typer.Option("--from", metavar="FILE", help="Fine-tune this ECM.")] = None,
    expert: Annotated[str, typer.Option(metavar="FILE.py:FUNCTION", help="distil: a script of your own.")] = "",
    steps: Annotated[int | None, typer.Option(help="sac: control steps for each skill.")] = None,
    rounds: Annotated[int | None, typer.Option(help="distil: rounds of episodes.")] = None,
    updates: Annotated[int | None, typer.Option(help="distil: gradient steps in a round.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Episodes in a round.")] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Another setting.")] = None,
    label: Annotated[str, typer.Option(help="By default the method and the seed.")] = "",
    engine: EngineOption = "auto",
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train skills from a script, or with SAC.

    Start with --method distil, which imitates a shipped expert or your own:

    \b
      skill-marshal train peg_in_hole --method distil -o peg.safetensors

    SAC needs a reward that leads somewhere, and with its defaults it has not solved peg_in_hole. docs/training.md has
    settings that do better. To resume an interrupted run, give the same command again.
    """
    if method not in METHODS:
        raise BadArgumentError(unknown("method", method, METHODS))
    if not all(map(importlib.util.find_spec, ("torch", "pytorch_optimizer"))):
        raise MarshalError(Code.UNAVAILABLE, "training needs torch and pytorch-optimizer; run pip install '.[train]'")
    from skill_marshal_core.training.job import PAPER_SEEDS, Job
    from skill_marshal_core.training.workbench import open_workbench

    single = out.suffix.lower() == ".safetensors"
    seeds = list(dict.fromkeys(seed or PAPER_SEEDS[: 1 if single else None]))
    named = {"steps": steps, "rounds": rounds, "updates": updates, "episodes": episodes}
    whole = single and not phase
    job = Job(
        composition=atomic(find_task(target, library)) if whole else find_composition(target, library),
        method="sac" if method == "sac" else "distil",
        phases=tuple(phase or ()),
        features=tuple(name.strip() for name in features.split(",") if name.strip()),
        settings={**_settings(changes), **{key: value for key, value in named.items() if value is not None}},
        start=load_ecm(start) if start else None,
        expert=expert,
        incumbent=lambda skill: find_ecm(skill, library),
    )
    if single and len(seeds) * len(job.skills) > 1:
        raise BadArgumentError(f"{out} can hold one phase of one seed; for more, give a folder")
    paths = {
        each: {skill: out if single else out / str(each) / f"{skill}.safetensors" for skill in job.skills}
        for each in seeds
    }
    checkpoints = {each: Path(f"{out if single else out / str(each)}.checkpoint") for each in seeds}
    for each in seeds:
        _check_room(list(paths[each].values()), force or bool(_begun(checkpoints[each])))

    began, made = time.perf_counter(), list[dict[str, Any]]()
    with open_workbench(job.composition.task, engine, job.method == "sac") as bench, progress_bars() as show:
        for each in seeds:
            shown = bench.keeping(checkpoints[each], _reporter(show, f"seed {each}"))
            for skill, ecm in job.run(each, label or f"{method}-{each}", shown).items():
                write_file(paths[each][skill], ecm.content)
                made.append({"path": str(paths[each][skill]), "id": ecm.id, "provenance": ecm.contract.provenance})
    for file in (file for checkpoint in checkpoints.values() for file in _begun(checkpoint)):
        file.unlink()
    lines = [f"wrote {each['path']} ({each['id'][:12]})" for each in made]
    if len(seeds) > 1 and not (study := out / "study.yaml").exists():
        _write_study(study, target, _base(target, job, library), paths)
        command = ["study", "run", study, "-o", out / "study", *(["--library", library] if library else [])]
        lines.append(f"to compare them: skill-marshal {shlex.join(map(str, command))}")
    emit(as_json, {"ecms": made, "seconds": time.perf_counter() - began}, lines)


def _settings(changes: list[str] | None) -> dict[str, Any]:
    settings = parse_settings(changes)
    if own := sorted({"seed", "features"} & settings.keys()):
        raise BadArgumentError(f"give the {own[0]} with --{own[0]}")
    return settings


def _begun(checkpoint: Path) -> list[Path]:
    return list(checkpoint.parent.glob(f"{glob.escape(checkpoint.name)}*"))


def _check_room(paths: list[Path], may_replace: bool) -> None:
    for path in paths:
        check_writable(path)
        if path.exists() and not may_replace:
            raise MarshalError(Code.ALREADY_EXISTS, f"{path} exists; give another --output, or --force to replace it")


def _reporter(show: Report, name: str) -> Callable[[int, int, float], None]:
    """Makes a progress callback, which shows a bar on a terminal and prints a line for each tenth of the work."""
    tenth = -1

    def report(done: int, total: int, success: float) -> None:
        nonlocal tenth
        show(name, done, total)
        if tenth != (tenth := 10 * done // total):
            stderr.print(f"{name}: {done:,} of {total:,}; {success:.0%} of the last episodes succeeded")

    return report


def _base(target: str, job: Job, library: Path | None) -> str:
    """Where a study finds the composition and the untrained skills that took part in the training."""
    release, untrained = find_release(library), set(job.composition.skills) - job.skills.keys()
    return "library" if target in release.compositions or untrained & release.ecms.keys() else "shipped"


def _write_study(path: Path, target: str, base: str, paths: dict[int, dict[str, Path]]) -> None:
    versions = {
        seed: {skill: str(file.relative_to(path.parent)) for skill, file in files.items()}
        for seed, files in paths.items()
    }
    composition = os.path.relpath(target, path.parent) if is_yaml_path(target) else target
    study = {"composition": composition, "base": base, "versions": versions}
    write_file(path, yaml.safe_dump(study, sort_keys=False).encode())
