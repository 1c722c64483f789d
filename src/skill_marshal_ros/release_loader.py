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
from skill_marshal_core.library.plan import OfferedTrial, Plan
from skill_marshal_core.library.records import Release
from skill_marshal_core.library.transfer import Piece, Source
from skill_marshal_core.robot.cache import ReleaseCache
from skill_marshal_core.robot.deployment import Deployment, NotReadyError, Terms
from skill_marshal_ros import qos
from skill_marshal_ros.fleet_names import ARRIVALS, Membership, files_for
from skill_marshal_ros.messages import detail
from skill_marshal_ros.pieces import read_piece
from skill_marshal_ros.runtime import LOG, NoAnswerError, call, every

_SHARED_FILES = "version_server/get_file"
_FETCH_SECONDS = 10.0
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 60.0
_DEAR_SECONDS = 1.0
_PROGRESS_STEPS = 50
_SEARCH_SECONDS, _REMINDER_SECONDS = 5.0, 60.0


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
    """Fetches and loads each release that the version server names for this robot, on a thread of its own.

    A newer release breaks off the work on an older one, and does not wait for it. A failed load leaves the old release
    in place, says so, and is tried again.

    Attributes:
        deployment: What the next episode will run. It is replaced whole, never changed.
        warning: How its software differs from that which it was probed with.
        trials: Those that this robot is to take part in.
        no_server: Says so while no version server is found.
        changed: Is called, on any thread, when one of these has changed.
    """

    def __init__(
        self,
        node: Node,
        cache: ReleaseCache,
        boot_wait: float,
        timed: bool = True,
        deadline: Callable[[], float | None] = lambda: None,
        admit: Callable[[Composition], None] = lambda _: None,
        member: Membership | None = None,
    ) -> None:
        """With `timed` a policy that is too slow is refused. `deadline` gives the robot's, if that is known.

        `admit` is that of `Terms`.
        """
        self.deployment: Deployment | None = None
        self.warning = self.no_server = ""
        self.changed: Callable[[], None] = lambda: None
        self.trials: list[OfferedTrial] = []
        self._node, self._member = node, member or Membership()
        self._live, self._plan, self._told = Release(), Plan(), (0, 0)
        self._pinned_until: dict[int, int] = {}
        self._remind_at = time.monotonic() + _SEARCH_SECONDS
        self.cache, self._timed, self._deadline, self._admit = cache, timed, deadline, admit
        self._load: _Load | None = None
        self._fault, self._may_restore = "", True
        self._lock, self._heard = threading.Lock(), threading.Event()
        robot, fleet = self._member
        self._files = node.create_client(srv.GetFile, self._member.name(files_for(robot) if fleet else _SHARED_FILES))
        if fleet:
            node.create_publisher(msg.KeyValue, self._member.name(ARRIVALS), qos.LATCHED).publish(
                msg.KeyValue(key=robot)
            )
        releases = self._member.name("version_server/release")
        self._topic = node.create_subscription(msg.Release, releases, self._on_release, qos.LATCHED).topic_name
        every(node, 1.0, self._look_for_server)
        threading.Thread(target=self._boot, args=(boot_wait,), name="boot", daemon=True).start()

    @property
    def wanted(self) -> Release | None:
        """The newest release that the server has named: the live one, or the one that this robot is pinned to."""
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
        return self._named_at(deployment.release) < self._live.abort_before

    def hear_of_rollback(self, generation: int, pinned: int) -> None:
        """Notes what the governor tells of its latest rollback and the robot's pin, which may be news to the server."""
        if (generation, pinned) != self._told:
            self._told = generation, pinned
            self._bar_cache()

    def _bar_cache(self) -> None:
        """It syncs the disk, which the thread that answers the robot must not wait for."""
        threading.Thread(target=self.cache.bar, args=(self._is_behind,), name="bar", daemon=True).start()

    def why_rolled_back(self, deployment: Deployment, composition: str) -> str:
        """Why `deployment` must start no episode of `composition`; empty if it may.

        After a rollback it waits for the load. If that fails, only what is in quarantine stays barred.
        """
        if self._awaits_server(release := deployment.release):
            return f"generation {self._told[0]} is a rollback, and has not come from version_server"
        if release == self.wanted:
            return ""
        program = deployment.programs.get(composition)
        files = {program.composition.id, *(ecm.id for ecm in program.ecms.values())} if program else set()
        is_due = self._is_behind(release) and not self.error
        if is_due or self.is_revoked(deployment) or not files.isdisjoint(self._plan.quarantine):
            return self.error or self.progress or f"generation {release.generation} was rolled back"
        return ""

    def _awaits_server(self, release: Release) -> bool:
        rolled_back, pinned = self._told
        return release.generation != pinned and rolled_back > max(self._live.generation, self._named_at(release))

    def _is_behind(self, release: Release) -> bool:
        """Whether a rollback has come since the server last named `release` for this robot."""
        return self._awaits_server(release) or self._named_at(release) < self._plan.rolled_back

    def _named_at(self, release: Release) -> int:
        """The latest live generation at which the server named `release` for this robot."""
        return self._pinned_until.get(release.generation, release.generation)

    def load_beside(self, candidate: Release, live: Release, checkpoint: Callable[[], None]) -> Deployment:
        """Loads a trial's release on the terms of any other, and leaves `deployment` as it is."""
        terms = Terms(checkpoint, self._timed, self._deadline(), self._admit)
        return self.cache.load_beside(candidate, live, Source(functools.partial(self._read, checkpoint)), terms)

    def _look_for_server(self) -> None:
        if self._node.count_publishers(self._topic):
            self.no_server, self._remind_at = "", time.monotonic() + _SEARCH_SECONDS
        elif time.monotonic() > self._remind_at:
            self._remind_at = time.monotonic() + _REMINDER_SECONDS
            self.no_server = (
                f"no version server is found: nobody publishes {self._topic}; start the governor's side, or set the "
                "parameter fleet to its namespace"
            )
            LOG.error("%s", self.no_server)

    def close(self) -> None:
        self._may_restore, self.changed = False, lambda: None
        self._heard.set()
        if self._load:
            self._load.over.set()

    def _on_release(self, message: Any) -> None:
        try:
            live = Release.model_validate_json(message.details_json)
            plan = Plan.model_validate(detail(message, "plan") or {})
        except ValueError:
            self._note_fault(f"generation {message.generation} came with no readable record")
            return
        self._fault, self._live, self._plan, self.trials = "", live, plan, plan.trials_for(self._member.robot)
        if (release := plan.pins.get(self._member.robot, live)) is not live:
            self._pinned_until[release.generation] = live.generation
        self._bar_cache()
        if release != self.wanted:
            ecms = [ecm for ecm in message.ecms if ecm.id in release.object_ids()]
            probed_with = {ecm.skill: found for ecm in ecms if isinstance(found := detail(ecm, "software"), dict)}
            with self._lock:
                if self._load:
                    self._load.over.set()
                self._load = _Load(release, probed_with)
            self._heard.set()
            threading.Thread(target=self._work, args=(self._load,), name="loader", daemon=True).start()
        self.changed()

    def _boot(self, seconds: float) -> None:
        # The server comes first: the cached release may since have been rolled back.
        if not self._heard.wait(seconds):
            self._restore()
            with self._lock:
                # A release that was barred may yet serve in part, once the server has said what is in quarantine.
                self._may_restore = self.deployment is None

    def _restore(self) -> None:
        """Boots from the cache, once, unless a release has been loaded."""
        with self._lock:
            may_restore, self._may_restore = self._may_restore, False
        try:
            # Only the server can say what is in quarantine.
            restored = self.cache.restore(even_if_barred=self.wanted is not None) if may_restore else None
        except Exception as error:
            if self.deployment is None:
                self._note_fault(f"the cached release cannot be used: {as_marshal_error(error)}")
            return
        with self._lock:
            if restored is not None and self.deployment is None:
                self.deployment = restored
                LOG.info("booted generation %d from the cache", restored.release.generation)
        self.changed()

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
            source = Source(
                functools.partial(self._read, load.checkpoint), functools.partial(self._note_progress, load)
            )
            deployment = self.cache.install(
                load.release, source, Terms(load.checkpoint, self._timed, self._deadline(), self._admit)
            )
            self.cache.bar(self._is_behind)
        with self._lock:
            load.checkpoint()
            if deployment is not self.deployment:
                LOG.info("generation %d takes over at the next episode", load.release.generation)
            load.error, load.progress, load.loaded = "", "", None
            self.deployment, self._may_restore, self._fault = deployment, False, ""
            self.warning = "; ".join(deployment.differences(load.probed_with))
        self.changed()
        if self.warning:
            LOG.warning("%s", self.warning)

    def _read(self, checkpoint: Callable[[], None], object_id: str, offset: int, length: int) -> Piece:
        checkpoint()
        ask = functools.partial(call, self._files, timeout=_FETCH_SECONDS)
        piece = read_piece(ask, object_id, offset, length)
        piece = piece or Piece.whole(bytes(ask(srv.GetFile.Request(id=object_id)).data))
        checkpoint()
        return piece

    def _note_progress(self, load: _Load, object_id: str, done: int, size: int) -> None:
        if size <= LARGE_BYTES:
            return
        if not load.progress:
            LOG.info("fetching %.0f MB for generation %d", (size - done) / 1e6, load.release.generation)
        doing = f"{100 // _PROGRESS_STEPS * (_PROGRESS_STEPS * done // size)}% of {size / 1e6:.0f} MB fetched"
        load.error, load.progress = "", f"loading generation {load.release.generation}: {doing}"
        self.changed()
        if load.release.origin != "rollback":
            self._restore()

    def _complain(self, load: _Load, error: Exception) -> None:
        text = f"generation {load.release.generation} cannot be loaded: {as_marshal_error(error)}"
        # A policy's times differ from try to try, and one line on it is enough.
        is_news = text != load.error and not (load.loaded and isinstance(error, NotReadyError))
        load.error, load.progress = text, ""
        load.loaded = error.programs if isinstance(error, NotReadyError) else None
        self.changed()
        if is_news and not load.over.is_set():
            LOG.error("%s", text)

    def _note_fault(self, fault: str) -> None:
        if fault != self._fault:
            self._fault = fault
            LOG.error("%s", fault)
