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
    "governance.authority": ("governance.writer", "Authority=fleet.monitored_writer:MonitoredWriter"),
    "governance.case": (
        "evaluation.matchups",
        "evaluation.stream",
        "next_attempt=governance.attempts:next_attempt",
        "matchups=_moved:_matchups",
    ),
    "governance.certified": (
        "evaluation.selectors.certified",
        "evaluation.stream",
        "attempt_tests=_moved:_attempt_tests",
        "FIRST_CHUNK=_moved:_FIRST_CHUNK",
    ),
    "governance.channel": ("api.connection", "api.unix_socket"),
    "governance.commands": ("governance.changes",),
    "governance.evidence": ("evaluation.evidence",),
    "governance.governor": ("api.governor",),
    "governance.judge": ("evaluation.judge", "dry_run_case=governance.attempts:dry_run_case"),
    "governance.link": ("api.connection",),
    "governance.monitor": ("fleet.monitor",),
    "governance.orders": ("governance.dispatch",),
    "governance.paper": ("evaluation.selectors.fixed_sample",),
    "governance.probe_cache": ("evaluation.probe_cache",),
    "governance.probes": ("evaluation.probes",),
    "governance.releases": (
        "governance.history",
        "activate=governance.activation:activate",
        "roll_back=_moved:_roll_back",
    ),
    "governance.requests": (
        "api.messages",
        "answer=_moved:_answer",
        "queue=_moved:_queue",
        "status_of=_moved:_status_of",
    ),
    "governance.settings": ("evaluation.settings",),
    "governance.status": ("api.status",),
    "governance.terms": (
        "changed=evaluation.settings:changed",
        "save_terms=governance.saved_settings:write_settings",
        "saved_terms=governance.saved_settings:read_settings",
    ),
    "governance.worker": ("evaluation.worker",),
    **{
        f"robot.{name}": (f"bridge.{name}",)
        for name in ("arms", "bridge", "formulas", "poses", "profile", "ranges", "sensors")
    },
    "sim.native.kernel.law": ("sim.native.kernel.operational_space",),
    "sim.native.parts": ("sim.native.controller_arrays",),
}
"""Each old module, and where its names are now: in a module, or one by one as `OLD=module:NEW`."""

LEFT: dict[str, tuple[str, ...]] = {
    "cli.output": ("stdout=cli.consoles:stdout", "stderr=cli.consoles:stderr"),
    "sim.engines": ("WARP_AGREES=_moved:_WARP_AGREES",),
    "sim.scene.control": ("GRIPPER_SPEED=_moved:_GRIPPER_SPEED",),
    "tasks.spec": ("Scale=tasks.controller:Scale",),
}
"""The names that have left a module which is still there. Each of those modules calls `keep_old_names`."""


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


def keep_old_names(module: str) -> None:
    """Has `module` give its names in `LEFT` when they are asked for."""

    def find(name: str) -> Any:
        for place in LEFT[module.removeprefix(_PACKAGE)]:
            if place.startswith(f"{name}="):
                return _names_in(place)[name]
        raise AttributeError(f"module '{module}' has no attribute '{name}'")

    vars(sys.modules[module])["__getattr__"] = find


def install() -> None:
    sys.meta_path.insert(0, _OldPaths())


# Released constants that nothing reads any more.
_FIRST_CHUNK = {"stock": 8, "native": 32, "warp": 512}
_WARP_AGREES = frozenset({"TwoArmPegInHole", "Lift", "Stack"})
_GRIPPER_SPEED = 0.2

# Released functions whose work is now done with other arguments.


def _answer(governor: Any, request: Any) -> Any:
    return governor.answer(request)


def _queue(governor: Any, offer: Any) -> Any:
    return governor.queue(offer)


def _status_of(governor: Any) -> Any:
    return governor.status()


def _attempt_tests(settings: Any, attempt: int, count: int) -> Any:
    criteria = _names_in("evaluation.rule")["criteria_for"](settings, attempt, count)
    return tuple(criterion.test for criterion in criteria if not criterion.is_veto)


def _matchups(ledger: Any, objects: Any, release: Any, proposal: Any) -> Any:
    now = _names_in("evaluation.matchups")
    anchors = _names_in("library.anchors")["current_anchors"](ledger)
    planned = now["plan_matchups"](ledger, objects, release, proposal, anchors)
    return list(now["LoadedMatchups"](objects, planned))


def _roll_back(ledger: Any, command: Any) -> Any:
    with _names_in("library.library")["Library"](ledger.path.parent) as library:
        library.ledger = ledger
        return _names_in("governance.dispatch")["carry_out"](library, command)
