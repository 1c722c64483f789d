"""Makes the calls that a composition's phases name, of the actions and services that this robot's settings allow."""

from __future__ import annotations

import importlib
import re
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from rclpy.exceptions import NameValidationException
from rclpy.node import Node

from skill_marshal_core.composition.phase import Call
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.errors import Code, MarshalError, unknown

_ENTRY = re.compile(r"\s*([\w/]+)\s*=\s*(\w+)/(action|srv)/(\w+)\s*")
_FIELD = re.compile(r"(sequence<)?([\w/]+)[^\[]*(\[\d+\])?")


class Calls:
    """The clients for the scheduler's parameter `calls`, each entry of which is like `NAME=std_srvs/srv/Trigger`.

    A composition picks among the names. It never gives a type, which would have this process import a module.
    """

    def __init__(self, node: Node, entries: Sequence[str], stand_ins: bool) -> None:
        """With `stand_ins`, a phase whose call is not allowed runs what replaces it in simulation."""
        self._stand_ins, self._last = stand_ins, Attempt(Call(name="none"), None, None)
        self._clients: dict[str, tuple[Any, Any]] = {}
        for entry in entries:
            if not (found := _ENTRY.fullmatch(entry)):
                raise _bad_entry(entry, "write NAME=package/action/Type or NAME=package/srv/Type")
            name, package, folder, type_name = found.groups()
            try:
                kind = getattr(importlib.import_module(f"{package}.{folder}"), type_name)
                is_action = folder == "action"
                client = ActionClient(node, kind, name) if is_action else node.create_client(kind, name)
            except (ImportError, AttributeError, ValueError, NameValidationException) as error:
                raise _bad_entry(entry, str(error)) from None
            self._clients[name] = client, kind.Goal if is_action else kind.Request

    @property
    def names(self) -> list[str]:
        return list(self._clients)

    def check(self, composition: Composition) -> None:
        """Raises a `MarshalError` unless each call of `composition` is allowed or replaced, and its request fits."""
        for phase in composition.phases:
            if not (call := phase.call) or (self._stand_ins and call.name not in self._clients):
                continue
            where = f"phase '{phase.name}' of '{composition.name}' calls '{call.name}'"
            if call.name not in self._clients:
                remedy = f"if it may, add {call.name}=package/action/Type to the scheduler's parameter 'calls'"
                raise MarshalError(Code.BAD_CONFIG, f"{where}, which this robot does not allow; {remedy}")
            try:
                build_message(self._clients[call.name][1], call.request)
            except ValueError as error:
                raise MarshalError(Code.BAD_CONFIG, f"{where} with a request that does not fit: {error}") from None

    def prepare(self, call: Call) -> Attempt:
        """An attempt whose time starts now, and which sends nothing yet."""
        client, kind = self._clients[call.name]
        self._last = Attempt(call, client, build_message(kind, call.request))
        return self._last

    def obstacle(self) -> str | None:
        """Names a call that was given up, and may still be moving the robot."""
        return f"the call of '{self._last.call.name}' has not ended yet" if self._last.may_run else None


class Attempt:
    """One call.

    Attributes:
        error: None until it has ended. Then it is empty for a success, and else says what went wrong.
    """

    def __init__(self, call: Call, client: Any, request: Any) -> None:
        self.call, self._client, self._request = call, client, request
        self.error: str | None = None
        self._deadline, self._is_sent, self._is_cancelled = time.monotonic() + call.timeout, False, False
        self._handle: Any = None

    @property
    def is_overdue(self) -> bool:
        return self.error is None and time.monotonic() > self._deadline

    @property
    def may_run(self) -> bool:
        return self._is_sent and self.error is None and self._is_offered()

    def send(self) -> None:
        """Sends the request, unless it has been sent."""
        if self._is_sent:
            return
        self._is_sent = True
        if not self._is_offered():
            self.error = "nobody offers it"
        elif isinstance(self._client, ActionClient):
            self._client.send_goal_async(self._request).add_done_callback(self._on_answer)
        else:
            self._client.call_async(self._request).add_done_callback(lambda reply: self._end(reply.result()))

    def cancel(self) -> None:
        """Cancels an action's goal, now or as soon as it is accepted. A service cannot be stopped."""
        self._is_cancelled = True
        if self._handle and self.error is None:
            self._handle.cancel_goal_async()

    def _is_offered(self) -> bool:
        is_action = isinstance(self._client, ActionClient)
        return bool(self._client.server_is_ready() if is_action else self._client.service_is_ready())

    def _on_answer(self, answer: Any) -> None:
        if not answer.result().accepted:
            self.error = "its goal was rejected"
            return
        self._handle = answer.result()
        self._handle.get_result_async().add_done_callback(self._on_result)
        if self._is_cancelled:
            self.cancel()

    def _on_result(self, future: Any) -> None:
        if (status := future.result().status) == GoalStatus.STATUS_SUCCEEDED:
            self._end(future.result().result)
        else:
            self.error = f"its goal was {'cancelled' if status == GoalStatus.STATUS_CANCELED else 'aborted'}"

    def _end(self, reply: Any) -> None:
        refused = f"it answered with no success: {getattr(reply, 'message', '')!s:.200}".removesuffix(": ")
        self.error = "" if getattr(reply, "success", True) else refused


def build_message(kind: Any, values: object) -> Any:
    """A message of the class `kind`, from a mapping of its fields. Raises `ValueError` if one does not fit."""
    if not isinstance(values, Mapping):
        raise ValueError(f"{kind.__name__} takes a mapping of its fields, not {values!r:.60}")
    types, fields = kind.get_fields_and_field_types(), {}
    for key, value in values.items():
        if key not in types or not (found := _FIELD.match(types[key])):
            raise ValueError(unknown(f"field of {kind.__name__}", key, types))
        is_list = bool(found[1] or found[3]) and isinstance(value, list)
        fields[key] = [_build_value(found[2], each) for each in value] if is_list else _build_value(found[2], value)
    try:
        # A value of the wrong type would otherwise abort the process as it is sent.
        return kind(check_fields=True, **fields)
    except (AssertionError, TypeError, OverflowError) as error:
        raise ValueError(f"{kind.__name__}: {error}") from None


def _build_value(type_name: str, value: object) -> object:
    if "/" in type_name:
        package, _, name = type_name.partition("/")
        return build_message(getattr(importlib.import_module(f"{package}.msg"), name), value)
    if type_name in ("double", "float") and type(value) is int and abs(value) <= sys.float_info.max:
        return float(value)
    return value


def _bad_entry(entry: str, cause: str) -> MarshalError:
    return MarshalError(Code.BAD_PARAMETER, f"the parameter 'calls' has '{entry}': {cause}")
