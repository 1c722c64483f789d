"""`skill-marshal init`, which starts a project from the files in `templates/`."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import jinja2
import typer
import yaml

from skill_marshal_core.cli.options import JsonOption, parse_settings
from skill_marshal_core.cli.output import emit
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError
from skill_marshal_core.files import shipped, write_file
from skill_marshal_core.runtimes.setting import listed_runtimes
from skill_marshal_core.sim.modules import VARIABLE, allowed_modules, is_path, module_name
from skill_marshal_core.tasks.goals import known_goal
from skill_marshal_core.tasks.simulators import SimulatorName
from skill_marshal_core.tasks.spec import Task, load_task

_TASK_FILE = "task.yaml"
_GYMNASIUM_ID = re.compile(r"/|-v\d+$")


def init(
    folder: Annotated[Path, typer.Argument(help="By default this one.")] = Path(),
    environment: Annotated[str, typer.Option(help="A robosuite environment, or a Gymnasium id.")] = "Door",
    robot: Annotated[list[str] | None, typer.Option(help="By default Panda; repeat it for two robots.")] = None,
    controller: Annotated[str, typer.Option(help="The arms' controller.")] = "OSC_POSE",
    composite: Annotated[str, typer.Option(help="A composite controller, in place of the robot's own.")] = "",
    module: Annotated[
        list[str] | None, typer.Option(help="A module's name or file, which registers your own; may be repeated.")
    ] = None,
    name: Annotated[str, typer.Option(help="The task's name; by default the environment's.")] = "",
    horizon: Annotated[int, typer.Option(help="The most control steps in an episode.")] = 200,
    as_json: JsonOption = False,
    simulator: Annotated[
        SimulatorName | None, typer.Option(help="By default gymnasium for an id such as Reach-v0, and else robosuite.")
    ] = None,
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="An argument of the environment; may be repeated.")
    ] = None,
    goal: Annotated[str, typer.Option(help="Success, as a predicate on features.")] = "",
    runtime: Annotated[str, typer.Option(help="Gymnasium: the other interpreter that runs it.")] = "",
    reseed: Annotated[bool, typer.Option("--reseed", help="Gymnasium: seed one that ignores reset's seed.")] = False,
) -> None:
    """Start a project for a task of your own.

    It writes a task, a composition, parameters and an expert to edit, and never overwrites a file.
    """
    if folder.exists() and not folder.is_dir():
        raise BadArgumentError(f"{folder} is not a folder")
    # Naming a module on one's own command line is allowing it.
    allowed = allowed_modules()
    prefix, _, environment = environment.rpartition(":")
    module = [*(module or ()), *([prefix] if prefix and prefix not in map(module_name, module or ()) else [])]
    allowed |= {module_name(entry): entry for entry in module if entry not in allowed}
    os.environ[VARIABLE] = os.pathsep.join(allowed.values())
    simulator = simulator or ("gymnasium" if prefix or _GYMNASIUM_ID.search(environment) else "robosuite")
    asked: dict[str, Any] = {
        "name": name or _task_name(environment),
        "modules": [module_name(entry) for entry in module],
        "simulator": simulator,
        "environment": environment,
        "options": parse_settings(option, "--option"),
        "horizon": horizon,
        "success": "any",
    }
    asked |= {key: value for key, value in {"goal": goal, "runtime": runtime, "reseed": reseed}.items() if value}
    if simulator == "robosuite" or robot:
        asked["robots"] = robot or ["Panda"]
    if simulator == "robosuite" or composite or controller != "OSC_POSE":
        asked["controller"] = {"type": controller, "composite": composite}
    if (folder / _TASK_FILE).exists():
        task = load_task(_TASK_FILE, folder)
    else:
        task = load_task(asked, folder)
        task = task.changed(goal=task.goal or (known_goal(task) if task.robots else ""))
    files = _write_project(folder, task, [allowed[each] for each in task.modules if each in allowed])

    skill = _first_skill(task)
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
    emit(as_json, data, lines)


def _task_name(environment: str) -> str:
    """An environment's name in snake case: `TwoArmLift` gives `two_arm_lift`, and `toys/PushT-v0` `push_t`."""
    bare = re.sub(r".*/|-v\d+$", "", environment)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", bare).lower()


def _first_skill(task: Task) -> str:
    return f"{task.name}/main"


def _write_project(folder: Path, task: Task, modules: list[str]) -> dict[str, bool]:
    """Writes the files that `folder` lacks, and says for each whether it was one of them.

    Args:
        modules: The entries of `SKILL_MARSHAL_MODULES`.
    """
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["yaml"] = _inline_yaml
    values = {
        "task": task,
        "controller": task.controller.model_dump(include={"type", "composite"}),
        "images": {name: list(camera.size) for name, camera in task.image_features.items()},
        "runtimes": task.runtime
        and shlex.quote(",".join(f"{name}={path}" for name, path in listed_runtimes().items())),
        "skill": _first_skill(task),
        "modules": os.pathsep.join(_shell_word(entry, folder) for entry in modules),
    }
    files = {Path(name).stem: templates.get_template(name).render(values) for name in templates.list_templates()}
    files["params.yaml"] = shipped("config", "params.yaml").read_text()
    written = {name: not os.path.lexists(folder / name) for name in sorted(files)}
    try:
        for name in filter(written.get, files):
            write_file(folder / name, files[name].encode())
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write the project {folder}: {error.strerror}") from error
    return written


def _inline_yaml(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6).strip()[1:-1]


def _shell_word(entry: str, folder: Path) -> str:
    """Quotes a module's entry for `env.sh`. A path is made relative to the project, so that both can move together."""
    if not is_path(entry):
        return shlex.quote(entry)
    return '"$_project"/' + shlex.quote(os.path.relpath(Path(entry).expanduser().resolve(), folder.resolve()))
