"""Follows the version server for the scheduler, and loads each release off the control path."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.files import LARGE_BYTES
from skill_marshal_core.library.records import Release
from skill_marshal_core.library.transfer import Piece, Source
from skill_marshal_core.robot.cache import ReleaseCache
from skill_marshal_core.robot.deployment import Deployment, NotReadyError, Terms
from skill_marshal_ros import qos
from skill_marshal_ros.messages import detail
from skill_marshal_ros.pieces import read_piece
from skill_marshal_ros.runtime import LOG, NoAnswerError, call

_FETCH_SECONDS = 10.0
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 60.0
_DEAR_SECONDS = 1.0
_PROGRESS_STEPS = 50


@dataclass(eq=False)
class _Load:
    """The work on one release.

    Attributes:
        probed_with: The versions in the evidence, by skill.
        over: Set when a newer release has come, or the scheduler ends.
        loaded: The programs of a try that found them not ready, which the next try then need not load.
    """

    release: Release
    probed_with: dict[str, dict[str, str]]
    over: threading.Event = field(default_factory=threading.Event)
    error: str = ""
    progress: str = ""
    loaded: object = None

    def checkpoint(self) -> None:
        if self.over.is_set():
            raise MarshalError(Code.CANCELLED, "a newer release has come")


class ReleaseLoader:
    """Fetches and loads each release that the version server publishes, on a thread of its own.

    A newer release breaks off the work on an older one, and does not wait for it. A failed load leaves the old release
    in place, says so, and is tried again.

    Attributes:
        deployment: What the next episode will run. It is replaced whole, never changed.
        warning: How its software differs from that which it was probed with.
    """

    def __init__(
        self,
        node: Node,
        cache: ReleaseCache,
        boot_wait: float,
        timed: bool = True,
        deadline: Callable[[], float | None] = lambda: None,
        admit: Callable[[Composition], None] = lambda _: None,
    ) -> None:
        """With `timed` a policy that is too slow is refused. `deadline` gives the robot's, if that is known.

        `admit` is that of `Terms`.
        """
        self.deployment: Deployment | None = None
        self.warning = ""
        self._cache, self._timed, self._deadline, self._admit = cache, timed, deadline, admit
        self._load: _Load | None = None
        self._fault, self._may_restore = "", True
        self._lock, self._heard = threading.Lock(), threading.Event()
        self._files = node.create_client(srv.GetFile, "version_server/get_file")
        node.create_subscription(msg.Release, "version_server/release", self._on_release, qos.LATCHED)
        threading.Thread(target=self._boot, args=(boot_wait,), name="boot", daemon=True).start()

    @property
    def wanted(self) -> Release | None:
        """The newest release that the server has published."""
        return self._load.release if self._load else None

    @property
    def error(self) -> str:
        """Why `wanted` is not loaded."""
        return (self._load.error if self._load else "") or self._fault

    @property
    def progress(self) -> str:
        """How far a large release has come. It is empty for a small one, and once the load is over."""
        return self._load.progress if self._load else ""

    def is_revoked(self, deployment: Deployment) -> bool:
        """Whether a rollback has asked for the episodes of `deployment` to stop."""
        return self.wanted is not None and deployment.release.generation < self.wanted.abort_before

    def close(self) -> None:
        self._may_restore = False
        self._heard.set()
        if self._load:
            self._load.over.set()

    def _on_release(self, message: Any) -> None:
        try:
            release = Release.model_validate_json(message.details_json)
        except ValueError:
            self._note_fault(f"generation {message.generation} came with no readable record")
            return
        self._fault = ""
        if release != self.wanted:
            probed_with = {
                ecm.skill: found for ecm in message.ecms if isinstance(found := detail(ecm, "software"), dict)
            }
            with self._lock:
                if self._load:
                    self._load.over.set()
                self._load = _Load(release, probed_with)
            self._heard.set()
            threading.Thread(target=self._work, args=(self._load,), name="loader", daemon=True).start()

    def _boot(self, seconds: float) -> None:
        # The server comes first: the cached release may since have been rolled back.
        if not self._heard.wait(seconds):
            self._restore()

    def _restore(self) -> None:
        """Boots from the cache, once, unless a release has been loaded."""
        with self._lock:
            may_restore, self._may_restore = self._may_restore, False
        try:
            restored = self._cache.restore() if may_restore else None
        except Exception as error:
            if self.deployment is None:
                self._note_fault(f"the cached release cannot be used: {as_marshal_error(error)}")
            return
        with self._lock:
            if restored is not None and self.deployment is None:
                self.deployment = restored
                LOG.info("booted generation %d from the cache", restored.release.generation)

    def _work(self, load: _Load) -> None:
        pause = _RETRY_SECONDS
        while not load.over.is_set():
            started = time.monotonic()
            try:
                self._take(load)
                return
            except Exception as error:
                self._complain(load, error)
                # A try that took the processor or the link for long is repeated less and less often.
                took_long = time.monotonic() - started > _DEAR_SECONDS and not isinstance(error, NoAnswerError)
                is_dear = took_long or isinstance(error, NotReadyError)
            if self._may_restore and not load.over.is_set():
                self._restore()
            else:
                load.over.wait(pause if is_dear else _RETRY_SECONDS)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS) if is_dear else pause

    def _take(self, load: _Load) -> None:
        deployment = self.deployment
        if deployment is None or deployment.release != load.release:
            source = Source(functools.partial(self._read, load), functools.partial(self._note_progress, load))
            deployment = self._cache.install(
                load.release, source, Terms(load.checkpoint, self._timed, self._deadline(), self._admit)
            )
        with self._lock:
            load.checkpoint()
            if deployment is not self.deployment:
                LOG.info("generation %d takes over at the next episode", load.release.generation)
            load.error, load.progress, load.loaded = "", "", None
            self.deployment, self._may_restore, self._fault = deployment, False, ""
            self.warning = "; ".join(deployment.differences(load.probed_with))
        if self.warning:
            LOG.warning("%s", self.warning)

    def _read(self, load: _Load, object_id: str, offset: int, length: int) -> Piece:
        load.checkpoint()
        ask = functools.partial(call, self._files, timeout=_FETCH_SECONDS)
        piece = read_piece(ask, object_id, offset, length)
        piece = piece or Piece.whole(bytes(ask(srv.GetFile.Request(id=object_id)).data))
        load.checkpoint()
        return piece

    def _note_progress(self, load: _Load, object_id: str, done: int, size: int) -> None:
        if size <= LARGE_BYTES:
            return
        if not load.progress:
            LOG.info("fetching %.0f MB for generation %d", (size - done) / 1e6, load.release.generation)
        doing = f"{100 // _PROGRESS_STEPS * (_PROGRESS_STEPS * done // size)}% of {size / 1e6:.0f} MB fetched"
        load.error, load.progress = "", f"loading generation {load.release.generation}: {doing}"
        if load.release.origin != "rollback":
            self._restore()

    def _complain(self, load: _Load, error: Exception) -> None:
        text = f"generation {load.release.generation} cannot be loaded: {as_marshal_error(error)}"
        # A policy's times differ from try to try, and one line on it is enough.
        is_news = text != load.error and not (load.loaded and isinstance(error, NotReadyError))
        load.error, load.progress = text, ""
        load.loaded = error.programs if isinstance(error, NotReadyError) else None
        if is_news and not load.over.is_set():
            LOG.error("%s", text)

    def _note_fault(self, fault: str) -> None:
        if fault != self._fault:
            self._fault = fault
            LOG.error("%s", fault)
