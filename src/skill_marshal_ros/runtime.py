"""What the nodes share: start-up and shutdown, logging, steady timers, and replies that carry a code."""

from __future__ import annotations

import functools
import logging
import signal
import sys
import threading
from collections.abc import Callable, Collection
from typing import Any

import rclpy
from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from skill_marshal_core.errors import Code, MarshalError, as_marshal_error, unknown
from skill_marshal_core.text import printable
from skill_marshal_ros import qos

LOG = logging.getLogger("skill_marshal")


class NoAnswerError(MarshalError):
    """Nobody offers a service, or no answer came in time."""


class _ToRosLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.target = rclpy.logging.get_logger("skill_marshal")

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info)
            text += "".join(f"\n  {printable(line)}" for line in trace.split("\n"))
        # rclpy ties a severity to the line that logs, so each has a line of its own.
        if record.levelno >= logging.ERROR:
            self.target.error(text)
        elif record.levelno >= logging.WARNING:
            self.target.warning(text)
        else:
            self.target.info(text)


def run_node(make: Callable[[], Node]) -> None:
    """Spins a node until SIGINT or SIGTERM. It is destroyed while it can still publish, so a robot gets its hold."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except (RuntimeError, UnicodeError) as error:
        cause = printable(str(error) if isinstance(error, RuntimeError) else "one holds a byte that is not UTF-8")
        print(f"{Code.BAD_CONFIG.name}: ROS cannot read its arguments or parameter file: {cause}", file=sys.stderr)
        sys.exit(2)
    handler = _ToRosLog()
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    try:
        node = make()
    except MarshalError as error:
        LOG.error("%s: %s", error.code.name, error)
        sys.exit(2 if error.code < Code.PROBE_FAILED else 4)
    except ParameterException as error:
        LOG.error("%s: %s", Code.BAD_PARAMETER.name, error)
        sys.exit(2)
    handler.target = node.get_logger()
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not stop.is_set():
            try:
                executor.spin_once(timeout_sec=0.1)
            except MarshalError as error:
                LOG.error("%s: %s", error.code.name, error)
    finally:
        node.destroy_node()
        rclpy.try_shutdown()


def every(node: Node, seconds: float, callback: Callable[[], None]) -> Any:
    """A timer that runs on whether or not simulated time does."""
    return node.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def refuse_options(request: Any, known: Collection[str] = ()) -> None:
    """Refuses a request with an option that is not `known`."""
    for option in request.options:
        if option.key not in known:
            raise MarshalError(Code.BAD_PARAMETER, unknown("option", option.key, known))


def fail(reply: Any, error: Exception) -> Any:
    """Puts a failure's code and sentence into `reply`."""
    if not isinstance(error, MarshalError):
        LOG.error("internal error", exc_info=error)
    failure = as_marshal_error(error)
    reply.code, reply.message = int(failure.code), failure.message
    return reply


def reply_to(request: Any, response: Any, handle: Callable[[Any, Any], None], options: Collection[str] = ()) -> Any:
    """`response` as `handle` fills it in, or with the code and the sentence of its failure."""
    try:
        refuse_options(request, options)
        handle(request, response)
    except Exception as error:
        return fail(response, error)
    return response


def serve(node: Node, kind: Any, name: str, handle: Callable[[Any, Any], None], options: Collection[str] = ()) -> None:
    """A service whose failures become replies. `handle` fills in the response, and a request may carry `options`."""
    node.create_service(
        kind, name, functools.partial(reply_to, handle=handle, options=options), qos_profile=qos.REQUESTS
    )


def serve_action(node: Node, kind: Any, name: str, execute: Callable[[Any], Any], **options: Any) -> ActionServer:
    """An action whose goals may wait side by side, and may always be cancelled. `options` are `ActionServer`'s."""
    return ActionServer(
        node,
        kind,
        name,
        execute,
        callback_group=ReentrantCallbackGroup(),
        cancel_callback=lambda _: CancelResponse.ACCEPT,
        goal_service_qos_profile=qos.REQUESTS,
        result_service_qos_profile=qos.REQUESTS,
        **options,
    )


def result_of(future: Any, timeout: float, what: str) -> Any:
    """Waits for an rclpy future, the answer of `what`. Another thread must be spinning its node."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    if not done.wait(timeout):
        raise NoAnswerError(Code.UNAVAILABLE, f"{what} did not answer within {timeout:g} s")
    return future.result()


def call(client: Any, request: Any, timeout: float, patience: float = 0.0) -> Any:
    """Calls a service and waits, `patience` seconds longer for its answer. Another thread must be spinning its node."""
    if not client.wait_for_service(timeout):
        raise NoAnswerError(Code.UNAVAILABLE, f"nobody offers {client.srv_name}")
    future = client.call_async(request)
    try:
        return checked(result_of(future, timeout + patience, client.srv_name))
    finally:
        client.remove_pending_request(future)


def checked(reply: Any) -> Any:
    """`reply`, unless it is a refusal: by its `code`, or in a standard type such as `Trigger` by its `success`."""
    message = getattr(reply, "message", "") or "the request was refused"
    if code := getattr(reply, "code", 0):
        raise MarshalError(Code(code) if code in set(Code) else Code.INTERNAL, message)
    if not hasattr(reply, "code") and not getattr(reply, "success", True):
        raise MarshalError(Code.WRONG_STATE, message)
    return reply
