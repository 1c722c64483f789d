"""Keeps the import paths of earlier releases working. No code of ours may use them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = "skill_marshal_core."

MOVED: dict[str, tuple[str, ...]] = {
    "cli.lookup": ("api.lookup",),
    "ecm.graph_run": ("policies.graph_run",),
    "ecm.importers": ("policies.importers",),
    **{
        f"ecm.importers.{name}": (f"policies.importers.{name}",)
        for name in ("convert", "onnx_file", "onnx_ports", "sb3", "source", "state_dict", "statistics", "weights")
    },
    "ecm.policy": ("policies.policy",),
    "governance.authority": ("governance.writer",),
    "governance.case": ("evaluation.matchups",),
    "governance.certified": ("evaluation.selectors.certified",),
    "governance.channel": ("api.unix_socket",),
    "governance.commands": ("governance.changes",),
    "governance.evidence": ("evaluation.evidence",),
    "governance.governor": ("api.governor",),
    "governance.judge": ("evaluation.judge",),
    "governance.link": ("api.connection",),
    "governance.monitor": ("fleet.monitor",),
    "governance.orders": ("governance.dispatch",),
    "governance.paper": ("evaluation.selectors.fixed_sample",),
    "governance.probe_cache": ("evaluation.probe_cache",),
    "governance.probes": ("evaluation.probes",),
    "governance.releases": ("governance.history",),
    "governance.requests": ("api.messages",),
    "governance.settings": ("evaluation.settings",),
    "governance.status": ("api.status",),
    "governance.terms": ("governance.saved_settings",),
    "governance.worker": ("evaluation.worker",),
    **{
        f"robot.{name}": (f"bridge.{name}",)
        for name in ("arms", "bridge", "formulas", "poses", "profile", "ranges", "sensors")
    },
}
"""Each old module, and where its names are now: in a module, or one by one as `OLD=module:NEW`."""


class _OldPaths:
    """An import hook. A module that moved whole is the same object under both paths."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_old = name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED
        return ModuleSpec(name, self) if is_old else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        places = MOVED[module.__name__.removeprefix(_PACKAGE)]
        if len(places) == 1:
            sys.modules[module.__name__] = importlib.import_module(_PACKAGE + places[0])
            return
        for place in places:
            vars(module).update(_names_in(place))


def _names_in(place: str) -> dict[str, Any]:
    old, _, path = place.rpartition("=")
    path, _, new = path.partition(":")
    found = vars(importlib.import_module(_PACKAGE + path))
    return {old: found[new]} if old else {name: value for name, value in found.items() if not name.startswith("__")}


def install() -> None:
    sys.meta_path.insert(0, _OldPaths())
