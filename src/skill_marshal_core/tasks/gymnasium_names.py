"""Keeps a Gymnasium task from naming code to import anywhere but in its `modules`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_ENTRY_POINT = re.compile(r"\s*(?![\d.]+:|(?:cuda|cpu):\d|(?:https?|file)://)([\w.-]+):[^:]*")
"""`module:Env-v0` or `module:Class`. Gymnasium imports the module before it reads the rest, so that may be anything.

A time, a device such as `cuda:0`, and a web address are none.
"""


def with_module_listed(data: dict[str, Any]) -> dict[str, Any]:
    """A task's mapping, in which the module of an `environment` like `module:Env-v0` has moved to `modules`."""
    environment, modules = data.get("environment"), data.get("modules", [])
    if not isinstance(environment, str) or ":" not in environment or not isinstance(modules, list | tuple):
        return data
    module, _, environment = environment.partition(":")
    return {**data, "environment": environment, "modules": [*modules] if module in modules else [*modules, module]}


def refuse_unlisted_code(environment: str, options: dict[str, Any], modules: tuple[str, ...]) -> None:
    """Raises a `ValueError` if `gymnasium.make` could be led to import what `modules` does not list."""
    if ":" in environment:
        raise ValueError(f"environment: '{environment}' names a module; list that under 'modules'")
    for text in _texts(options):
        if (named := _ENTRY_POINT.fullmatch(text)) and named[1] not in modules:
            raise ValueError(f"options: '{text}' may import the module '{named[1]}'; list that under 'modules'")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(each)
