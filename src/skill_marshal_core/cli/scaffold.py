"""The files of a new project."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

import jinja2
import yaml

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import shipped, write_file
from skill_marshal_core.sim.modules import is_path
from skill_marshal_core.tasks.spec import Task

TASK_FILE = "task.yaml"


def task_name(environment: str) -> str:
    """`TwoArmLift` gives `two_arm_lift`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", environment).lower()


def first_skill(task: Task) -> str:
    return f"{task.name}/main"


def write_project(folder: Path, task: Task, modules: list[str]) -> dict[str, bool]:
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
        "skill": first_skill(task),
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
    """A path goes by the project's folder, so that the two can move together."""
    if not is_path(entry):
        return shlex.quote(entry)
    return '"$_project"/' + shlex.quote(os.path.relpath(Path(entry).expanduser().resolve(), folder.resolve()))
