"""Plans with an ONNX graph."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import numpy as np

from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.graph import Graph
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.policies.chunk_run import ChunkRun
from skill_marshal_core.policies.planner import Plan, Planner, Query

_LOG = logging.getLogger("skill_marshal.policy")


class GraphPlanner(Planner):
    """Runs the graph once for each episode, on the host, so that no action depends on the batch.

    A graph that fails gives NaN.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def first_states(self) -> list[np.ndarray]:
        return self._graph.first_states()

    def plan(self, queries: Sequence[Query]) -> list[Plan]:
        return [self._plan(query) for query in queries]

    def _plan(self, query: Query) -> Plan:
        try:
            return Plan(*self._graph.run(query.history, query.states, images=query.images))
        except MarshalError as error:
            _LOG.error("%s", error)
            return Plan(np.full((1, self._graph.wiring.action_size), np.nan), query.states)


class GraphRun(ChunkRun):
    """Steps a batch of episodes with a graph that reads no image."""

    def __init__(self, ecm: Ecm, graph: Graph, columns: np.ndarray) -> None:
        super().__init__(ecm, GraphPlanner(graph), columns)
