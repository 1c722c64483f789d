"""Finds the planner for an ECM."""

from __future__ import annotations

from collections.abc import Callable

from skill_marshal_core.ecm.external import External
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.lerobot import LeRobotTerms
from skill_marshal_core.ecm.server import Server
from skill_marshal_core.policies.graph_run import GraphPlanner
from skill_marshal_core.policies.lerobot.planner import LeRobotPlanner
from skill_marshal_core.policies.planner import Planner
from skill_marshal_core.policies.server.planner import ServerPlanner

PLANNERS: dict[type[External], Callable[[Ecm], Planner]] = {LeRobotTerms: LeRobotPlanner, Server: ServerPlanner}
"""The planner for each of `ecm.kinds.EXTERNAL_KINDS`."""


def planner_for(ecm: Ecm) -> Planner | None:
    """The planner that runs `ecm`, or None for a plain network."""
    if ecm.external:
        return PLANNERS[type(ecm.external)](ecm)
    return GraphPlanner(ecm.graph) if ecm.graph else None
