"""A scenario: a composition's task with some keys replaced, under which a candidate must also pass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from skill_marshal_core.errors import MarshalError, unknown
from skill_marshal_core.tasks.spec import Task

MAX_SCENARIOS = 32
KEYS = ("noise", "action_delay", "dynamics", "optics", "horizon", "controller", "options")
"""The keys that a scenario may replace. The others say what the job is, what a skill sees, or which code runs."""


def task_under(task: Task, scenario: Mapping[str, Any]) -> Task:
    """`task` with the keys of `scenario` in place of its own.

    Raises:
        ValueError: A key may not be replaced, a value is bad, or actions would mean something else.
    """
    for key in scenario.keys() - set(KEYS):
        if key not in Task.model_fields:
            raise ValueError(unknown("key", key, KEYS))
        hint = "; 'optics' moves a camera" if key == "cameras" else ""
        raise ValueError(f"it cannot change '{key}', only {', '.join(KEYS)}{hint}")
    try:
        changed = task.changed(**scenario)
    except MarshalError as error:
        raise ValueError(error.message.removeprefix(f"task '{task.name}': ")) from None
    if changed.control_terms != task.control_terms:
        raise ValueError("its 'controller' changes what an action means, so no skill would fit it")
    if "controller" in scenario and (cause := changed.controller.unread_option(bool(task.modules))):
        raise ValueError(f"controller.options: {cause}")
    return changed
