"""A blocking Python client. Every wait has a time-out, and every refusal raises `MarshalError`."""

from __future__ import annotations

import array
import contextlib
import functools
import posixpath
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import rclpy
from rclpy.action import ActionClient
from rclpy.executors import ExternalShutdownException, SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from skill_marshal import action, msg, srv

from skill_marshal_core.api.uploading import send_ahead
from skill_marshal_core.ecm.format import MAX_ECM_BYTES, files_folder
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import read_file
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.transfer import Progress, no_progress
from skill_marshal_core.text import storable
from skill_marshal_ros import pieces, qos
from skill_marshal_ros.fleet_names import absolute
from skill_marshal_ros.runtime import NoAnswerError, call, checked, result_of

Found = TypeVar("Found")

_PROPOSE = "governor/propose_update"
_PIECE_TRIES, _RESEND_SECONDS = 3, 10.0


class Client:
    """Talks to the nodes in one namespace, from a ROS context and a thread of its own.

    Attributes:
        decisions: Every decision seen, by id, the history from before this client included.
        episodes: Every episode seen, likewise.
        governor: The governor's latest status.
        scheduler: The scheduler's latest status.
        progress: Is told how the upload of each large file goes.
    """

    def __init__(
        self,
        namespace: str = "",
        timeout: float = 60.0,
        domain_id: int | None = None,
        listen: bool = True,
        fleet: str = "",
    ) -> None:
        """Starts the client's node and thread.

        Without `listen` the attributes stay empty, which spares a caller of services the whole history. `fleet` is the
        namespace of the governor's side, if that is not the robot's.
        """
        self.timeout, self._fleet = timeout, fleet and absolute(fleet, "fleet")
        self.progress: Progress = no_progress
        self.decisions: dict[str, msg.Decision] = {}
        self.episodes: dict[str, msg.Episode] = {}
        self.governor, self.scheduler = msg.GovernorStatus(), msg.SchedulerStatus()
        self._changed = threading.Condition()
        self._services: dict[str, Any] = {}
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, domain_id=domain_id, signal_handler_options=SignalHandlerOptions.NO)
        # It offers no service, and makes each client on first use, so a watcher needs only a watcher's permissions.
        self.node = rclpy.create_node(
            f"client_{uuid.uuid4().hex[:8]}",
            namespace=namespace,
            context=self._context,
            start_parameter_services=False,
            parameter_overrides=[Parameter("start_type_description_service", value=False)],
        )
        self._execute: ActionClient | None = None
        if listen:
            self._listen()
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def propose(self, skill: str, path: str | Path, **fields: Any) -> str:
        """Uploads an ECM file and returns the proposal's id. `fields` are those of `ProposeUpdate`.

        A large file, and those that it pins, go in pieces. After a failure, the same call resumes them.
        """
        fields.setdefault("label", Path(path).stem)
        candidate = Candidate(skill, content=read_file(path, MAX_ECM_BYTES), folder=str(files_folder(path)))
        (sent,) = self.upload(Offer([candidate])).candidates
        if sent.upload:
            fields["options"] = [*fields.get("options", ()), *pieces.as_options(upload=sent.upload)]
        data = array.array("B", sent.content)
        return str(self.call(srv.ProposeUpdate, _PROPOSE, skill=skill, data=data, **fields).proposal_id)

    def upload(self, offer: Offer) -> Offer:
        """Sends an offer's large files to the governor in pieces, and returns the offer that names them.

        For a governor that takes only whole files, that is the same offer.
        """
        ask = functools.partial(self.insist, srv.ProposeUpdate, _PROPOSE, tries=_PIECE_TRIES)
        try:
            return send_ahead(offer, functools.partial(pieces.put_piece, ask), self.progress)
        except MarshalError as error:
            if pieces.takes_no_pieces(error):
                return offer
            raise

    def verdict(self, proposal_id: str, timeout: float = 3600.0) -> msg.Decision:
        """Waits for the first decision on a proposal, which is its verdict."""

        def find() -> msg.Decision | None:
            return next((each for each in self.decisions.values() if each.proposal_id == proposal_id), None)

        return self.wait_for(find, f"verdict on {proposal_id}", timeout)

    def rollback(self, **fields: Any) -> int:
        """Asks the governor to roll back, and returns the new generation. `fields` are those of `Rollback`."""
        return int(self.call(srv.Rollback, "governor/rollback", **fields).generation)

    def wait_for_generation(self, generation: int) -> None:
        """Waits until the robot's next episode will run `generation` or a later one."""
        self.wait_for(lambda: self.scheduler.generation >= generation, f"scheduler at generation {generation}")

    def execute(self, composition: str, seed: int = -1, timeout: float = 600.0, **options: object) -> Any:
        """Runs one episode, and returns the action's result. An aborted episode raises.

        With the option `skill` it runs only that one of the composition's; `docs/compositions.md` has the others.
        """
        if self._execute is None:
            self._execute = ActionClient(self.node, action.ExecuteComposition, "scheduler/execute")
        if not self._execute.wait_for_server(self.timeout):
            raise MarshalError(Code.UNAVAILABLE, "nobody offers scheduler/execute")
        goal = action.ExecuteComposition.Goal(
            composition=storable(composition), seed=seed, options=pieces.as_options(**options)
        )
        handle = self.result_of(self.request(functools.partial(self._execute.send_goal_async, goal)))
        try:
            return checked(self.result_of(self.request(handle.get_result_async), timeout).result)
        except BaseException:
            handle.cancel_goal_async()
            raise

    def call(self, kind: Any, name: str, **fields: Any) -> Any:
        """Calls the service `name`, of type `kind`, with `fields` as its request, and returns the reply.

        Raises:
            MarshalError: Nobody answers, or the reply has a failure's `code`, or for `Trigger` no `success`.
        """
        texts = {key: storable(value) for key, value in fields.items() if isinstance(value, str)}
        return self.send(kind, name, kind.Request(**fields | texts))

    def send(self, kind: Any, name: str, request: Any, patience: float = 0.0) -> Any:
        """As `call`, with a whole request. It waits `patience` seconds longer for the answer."""
        return call(self._service(kind, name), request, self.timeout, patience)

    def insist(self, kind: Any, name: str, request: Any, tries: int) -> Any:
        """As `send`, for a request that does no harm twice. It is sent again, one at a time, while no answer comes."""
        for _ in range(tries - 1):
            with contextlib.suppress(NoAnswerError):
                return call(self._service(kind, name), request, min(self.timeout, _RESEND_SECONDS))
        return self.send(kind, name, request)

    def _service(self, kind: Any, name: str) -> Any:
        if name not in self._services:
            self._services[name] = self.node.create_client(kind, self._full(name), qos_profile=qos.REQUESTS)
        return self._services[name]

    def _full(self, name: str) -> str:
        return posixpath.join(self._fleet, name) if name.startswith(("governor/", "version_server/")) else name

    def follow(self, kind: Any, topic: str, profile: Any, receive: Callable[[Any], object]) -> None:
        """Passes each message on `topic` to `receive`, and then has `wait_for` look again. `profile` is the QoS."""

        def callback(message: Any) -> None:
            with self._changed:
                receive(message)
                self._changed.notify_all()

        self.node.create_subscription(kind, self._full(topic), callback, profile)

    def request(self, send: Callable[[], Any]) -> Any:
        """Calls `send`, which makes a request of an action, on the thread that spins the node. Returns its future.

        rclpy drops an answer that this thread gets before another thread has noted down the request.
        """
        return self.result_of(self._executor.create_task(send))

    def wait_for(self, find: Callable[[], Found | None], what: str, timeout: float | None = None) -> Found:
        """Waits until `find` returns something true, and returns that. `what` names it in the error at a time-out."""
        timeout = self.timeout if timeout is None else timeout
        with self._changed:
            if found := self._changed.wait_for(find, timeout):
                return found
        raise MarshalError(Code.UNAVAILABLE, f"there was no {what} within {timeout:g} s")

    def result_of(self, future: Any, timeout: float | None = None) -> Any:
        """Waits for an rclpy future."""
        return result_of(future, self.timeout if timeout is None else timeout, "an action")

    def close(self) -> None:
        self._context.try_shutdown()
        self._thread.join()
        self._executor.shutdown()
        if self._execute is not None:
            self._execute.destroy()
        self.node.destroy_node()

    def _listen(self) -> None:
        self.follow(
            msg.Decision, "governor/decisions", qos.HISTORY, lambda m: self.decisions.update({m.decision_id: m})
        )
        self.follow(msg.Episode, "scheduler/episodes", qos.HISTORY, lambda m: self.episodes.update({m.id: m}))
        self.follow(msg.GovernorStatus, "governor/status", qos.LATCHED, lambda m: setattr(self, "governor", m))
        self.follow(msg.SchedulerStatus, "scheduler/status", qos.LATCHED, lambda m: setattr(self, "scheduler", m))

    def _spin(self) -> None:
        with contextlib.suppress(ExternalShutdownException):
            try:
                self._executor.spin()
            except RuntimeError:
                if self._context.ok():
                    raise

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
