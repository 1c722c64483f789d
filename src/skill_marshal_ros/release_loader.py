"""Follows the version server for the scheduler, and loads each release off the control path."""

from __future__ import annotations

import threading
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.errors import as_marshal_error
from skill_marshal_core.library.records import Release
from skill_marshal_core.robot.cache import Deployment, ReleaseCache
from skill_marshal_ros import qos
from skill_marshal_ros.runtime import LOG, call

_FETCH_SECONDS = 10.0
_RETRY_SECONDS = 2.0


class ReleaseLoader:
    """Fetches and loads each release that the version server publishes, on a thread of its own.

    A failed load leaves the old release in place, says so, and is tried again.

    Attributes:
        deployment: What the next episode will run. It is replaced whole, never changed.
        wanted: The newest release that the server has published.
        error: Why `wanted` is not loaded.
    """

    def __init__(self, node: Node, cache: ReleaseCache, boot_wait: float) -> None:
        self.deployment: Deployment | None = None
        self.wanted: Release | None = None
        self.error = ""
        self._cache, self._boot_wait = cache, boot_wait
        self._news, self._closed = threading.Event(), False
        self._files = node.create_client(srv.GetFile, "version_server/get_file")
        node.create_subscription(msg.Release, "version_server/release", self._on_release, qos.LATCHED)
        threading.Thread(target=self._work, name="loader", daemon=True).start()

    def is_revoked(self, deployment: Deployment) -> bool:
        """Whether a rollback has asked for the episodes of `deployment` to stop."""
        return self.wanted is not None and deployment.release.generation < self.wanted.abort_before

    def close(self) -> None:
        self._closed = True
        self._news.set()

    def _on_release(self, message: Any) -> None:
        try:
            self.wanted = Release.model_validate_json(message.details_json)
        except ValueError:
            self._complain(f"generation {message.generation} came with no readable record")
        else:
            self._news.set()

    def _work(self) -> None:
        # The server comes first: the cached release may since have been rolled back.
        if not (self._news.wait(self._boot_wait) and self._load_wanted()):
            self._restore()
        while not self._closed:
            self._news.clear()
            self._news.wait(None if self._load_wanted() else _RETRY_SECONDS)

    def _restore(self) -> None:
        try:
            self.deployment = self._cache.restore()
        except Exception as error:
            self._complain(f"the cached release cannot be used: {as_marshal_error(error)}")
        if self.deployment is not None:
            LOG.info("booted generation %d from the cache", self.deployment.release.generation)

    def _load_wanted(self) -> bool:
        """Loads the newest published release, if need be. Returns False if that has to be tried again."""
        wanted = self.wanted
        if wanted is None or self._closed:
            return True
        if self.deployment is None or self.deployment.release != wanted:
            try:
                self.deployment = self._cache.install(wanted, self._fetch)
            except Exception as error:
                self._complain(f"generation {wanted.generation} cannot be loaded: {as_marshal_error(error)}")
                return False
            LOG.info("generation %d takes over at the next episode", wanted.generation)
        self.error = ""
        return True

    def _fetch(self, object_id: str) -> bytes:
        return bytes(call(self._files, srv.GetFile.Request(id=object_id), _FETCH_SECONDS).data)

    def _complain(self, error: str) -> None:
        if error != self.error and not self._closed:
            self.error = error
            LOG.error("%s", error)
