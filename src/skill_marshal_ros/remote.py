"""What `skill-marshal --ros` uses to reach a governor's side, or a bridge, on any machine of the DDS domain."""

from __future__ import annotations

import functools
import posixpath
from typing import Any

from skill_marshal import srv
from std_srvs.srv import Trigger

from skill_marshal_core.api.connection import Episodes, History, Overview
from skill_marshal_core.api.messages import Receipt
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.changes import Command, Revise
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.library.records import JUDGEMENTS, Decision
from skill_marshal_core.library.replica import Snapshot
from skill_marshal_core.library.transfer import Piece, Progress, no_progress
from skill_marshal_core.text import storable
from skill_marshal_ros import pieces
from skill_marshal_ros.client import Client
from skill_marshal_ros.fleet_names import absolute
from skill_marshal_ros.messages import COMMAND_SERVICES, command_request, offer_fields

_CHANGE_SECONDS, _READ_SECONDS = 30.0, 10.0
_READ_TRIES = 3
_READING_SECONDS, _PROBING_SECONDS = 150.0, 7200.0
"""How much longer an answer may take when the governor has to read files, or to probe."""


def _connect(namespace: str) -> Client:
    """Its names are absolute, so that an error shows the namespace."""
    return Client(full := absolute(namespace, "--ros"), _READ_SECONDS, listen=False, fleet=full)


def switch_bridge(namespace: str, service: str) -> str:
    """Calls the bridge's `arm`, `disarm` or `clear`, and returns its state after that.

    Raises:
        MarshalError: No bridge answers in `namespace`, or it refuses.
    """
    with _connect(namespace) as client:
        return str(client.call(Trigger, posixpath.join("/", namespace, "robot_bridge", service)).message)


class RosLink:
    """The `Link` over ROS. Changes go to `governor`, and all reading to `version_server`."""

    def __init__(self, namespace: str) -> None:
        self._client = _connect(namespace)
        self.progress: Progress = no_progress

    def propose(self, offer: Offer) -> Receipt:
        self._client.timeout, self._client.progress = _CHANGE_SECONDS, self.progress
        sent = self._client.upload(offer)
        request = srv.ProposeUpdate.Request(**offer_fields(sent))
        for part, candidate in zip(request.also, sent.candidates, strict=True):
            part.options = pieces.as_options(upload=candidate.upload) if candidate.upload else []
        reply = self._change(srv.ProposeUpdate, "propose_update", request, _READING_SECONDS)
        return Receipt(proposal_id=reply.proposal_id, message=reply.message)

    def execute(self, command: Command) -> Decision:
        kind, name = COMMAND_SERVICES[type(command)]
        patience = _PROBING_SECONDS if isinstance(command, Revise) else 0.0
        return Decision.model_validate_json(self._change(kind, name, command_request(command), patience).details_json)

    def overview(self) -> Overview:
        return Overview.model_validate_json(self._report("overview"))

    def history(self, limit: int) -> History:
        return History.model_validate_json(self._report(f"history/{limit}"))

    def episodes(self, limit: int) -> Episodes:
        return Episodes.model_validate_json(self._report(f"episodes/{limit}"))

    def snapshot(self) -> Snapshot:
        return Snapshot.model_validate_json(self._report("snapshot"))

    def verdict(self, proposal_id: str) -> Decision:
        decisions = self._read(srv.ListDecisions, "list_decisions", proposal_id=proposal_id).decisions
        found = [each for each in decisions if each.kind in JUDGEMENTS]
        if not found:
            raise MarshalError(Code.NOT_FOUND, f"proposal {proposal_id} has no verdict")
        return Decision.model_validate_json(found[-1].details_json)

    def file(self, object_id: str) -> bytes:
        return bytes(self._read(srv.GetFile, "get_file", id=object_id).data)

    def piece(self, object_id: str, offset: int, length: int) -> Piece:
        """Asks `get_report`, since the robot would receive every reply of `get_file`."""
        ask = functools.partial(self._ask, srv.GetFile, "get_report")
        return pieces.read_piece(ask, f"file/{object_id}", offset, length) or Piece.whole(self.file(object_id))

    def close(self) -> None:
        self._client.close()

    def _report(self, name: str) -> Any:
        return self._read(srv.GetFile, "get_report", id=name).details_json

    def _change(self, kind: Any, name: str, request: Any, patience: float) -> Any:
        """Sends a change once, since it may have acted even if its answer is lost."""
        self._client.timeout = _CHANGE_SECONDS
        return self._client.send(kind, f"governor/{name}", request, patience)

    def _read(self, kind: Any, name: str, **fields: str) -> Any:
        texts = {key: storable(value) for key, value in fields.items()}
        return self._ask(kind, name, kind.Request(**texts))

    def _ask(self, kind: Any, name: str, request: Any) -> Any:
        """Asks until it is answered, since DDS can drop an answer to a client that it has only just discovered."""
        self._client.timeout = _READ_SECONDS
        return self._client.insist(kind, f"version_server/{name}", request, _READ_TRIES)
