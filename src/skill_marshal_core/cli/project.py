"""`skill-marshal init` and `skill-marshal doctor`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli import common
from skill_marshal_core.errors import BadArgumentError
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.sim.modules import VARIABLE, allowed_modules, module_name
from skill_marshal_core.tasks.spec import load_task


def register(app: typer.Typer) -> None:
    app.command()(init)
    app.command()(doctor)


def init(
    folder: Annotated[Path, typer.Argument(help="By default this one.")] = Path(),
    environment: Annotated[str, typer.Option(help="A robosuite environment.")] = "Door",
    robot: Annotated[list[str] | None, typer.Option(help="By default Panda; repeat it for two robots.")] = None,
    controller: Annotated[str, typer.Option(help="The arms' controller.")] = "OSC_POSE",
    composite: Annotated[str, typer.Option(help="A composite controller, in place of the robot's own.")] = "",
    module: Annotated[
        list[str] | None, typer.Option(help="A module's name or file, which registers your own; may be repeated.")
    ] = None,
    name: Annotated[str, typer.Option(help="The task's name; by default the environment's.")] = "",
    horizon: Annotated[int, typer.Option(help="The most control steps in an episode.")] = 200,
    as_json: common.JsonOption = False,
) -> None:
    """Start a project: a task, a composition, parameters and an expert to edit. It never overwrites a file."""
    from skill_marshal_core.cli import scaffold

    if folder.exists() and not folder.is_dir():
        raise BadArgumentError(f"{folder} is not a folder")
    # Naming a module on one's own command line is allowing it.
    allowed = allowed_modules()
    allowed |= {module_name(entry): entry for entry in module or () if entry not in allowed}
    os.environ[VARIABLE] = os.pathsep.join(allowed.values())
    asked = {
        "name": name or scaffold.task_name(environment),
        "modules": [module_name(entry) for entry in module or ()],
        "environment": environment,
        "robots": robot or ["Panda"],
        "controller": {"type": controller, "composite": composite},
        "horizon": horizon,
        "success": "any",
    }
    task = load_task(scaffold.TASK_FILE if (folder / scaffold.TASK_FILE).exists() else asked, folder)
    files = scaffold.write_project(folder, task, [allowed[each] for each in task.modules if each in allowed])

    skill = scaffold.first_skill(task)
    lines = [f"wrote {folder / file}" if new else f"kept {folder / file} as it was" for file, new in files.items()]
    lines += [
        "next, in that folder: edit expert.py, and run",
        "  source env.sh",
        "  skill-marshal train task.yaml --method distil --expert expert.py -o first.safetensors",
        f"  skill-marshal adopt first.safetensors --skill {skill} --task task.yaml",
        "  skill-marshal adopt composition.yaml",
    ]
    data = {
        "folder": str(folder.resolve()),
        "task": task.name,
        "skill": skill,
        "written": [file for file, new in files.items() if new],
        "kept": [file for file, new in files.items() if not new],
    }
    common.emit(as_json, data, "\n".join(lines))


def doctor(library: common.LibraryOption = None, as_json: common.JsonOption = False) -> None:
    """Check this machine and its library, with a remedy for each fault. Exits 1 if anything has failed."""
    from skill_marshal_core.cli.checkup import check_all

    findings = check_all(library_folder(library))
    healthy = all(finding.status != "failed" for finding in findings.values())
    lines = []
    for name, finding in findings.items():
        lines.append(f"{name:<11}{finding.status:<8}{finding.detail}")
        if finding.remedy:
            lines.append(f"{'':<19}remedy: {finding.remedy}")
    data = {"ok": healthy, "checks": {name: finding._asdict() for name, finding in findings.items()}}
    common.emit(as_json, data, "\n".join(lines))
    if not healthy:
        raise typer.Exit(common.EXIT_REJECT)
