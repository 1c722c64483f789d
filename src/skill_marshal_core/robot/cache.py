"""The robot's own copy of the release that it runs."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from skill_marshal_core.ecm.contract import Contract
from skill_marshal_core.ecm.format import encode_ecm, parse_ecm
from skill_marshal_core.ecm.graph import onnx_libraries, open_session
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import move_file, remove_files, write_file
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Release
from skill_marshal_core.library.transfer import Fetch
from skill_marshal_core.robot.deployment import Deployer, Terms
from skill_marshal_core.robot.deployment import Deployment as Deployment  # A released path.

_LOG = logging.getLogger("skill_marshal.robot")
_SPARES = TypeAdapter(dict[str, str])


class ReleaseCache:
    """Stores one release and its files on the robot's disk, so that the robot can boot with no server.

    It also keeps the last version that each skill had before, so that a rollback needs no download.
    """

    def __init__(self, folder: Path) -> None:
        self._objects, self._current = ObjectStore(folder / "objects"), folder / "release.json"
        self._spares_path, self._barred = folder / "spares.json", folder / "rolled_back.json"
        self._deployer, self._lock = Deployer(self._objects), threading.Lock()
        self._on_trial = set[str]()

    def install(self, release: Release, fetch: Fetch, terms: Terms | None = None) -> Deployment:
        """Fetches a release's missing files, verifies, runs and times it, and only then makes it the one to boot from.

        Another thread may install a newer release meanwhile, once the checkpoint of this one's `terms` raises.
        """
        terms = terms or Terms()
        with self._lock:
            before, spares = self._stored(), self._spares()
            # A release that a rollback stopped must not boot again, even if this one never loads.
            if 0 < before.generation < release.abort_before:
                remove_files([self._current, self._barred])
        self._objects.fetch_missing(release.object_ids(), fetch)
        try:
            deployment = self._deployer.deploy(release, before, terms)
        except Exception:
            with self._lock:
                terms.checkpoint()
                self._keep_only({*before.object_ids(), *spares.values(), *release.object_ids()})
            raise
        with self._lock:
            terms.checkpoint()
            kept = self._keep_spares(spares, before, release)
            write_file(self._current, release.model_dump_json().encode())
            self._barred.unlink(missing_ok=True)
            self._keep_only({*release.object_ids(), *kept})
        return deployment

    def keep_for_trials(self, candidates: list[Release]) -> None:
        """Names the releases whose files are to stay beside the installed one's."""
        self._on_trial = {object_id for each in candidates for object_id in each.object_ids()}

    def load_beside(self, candidate: Release, live: Release, fetch: Fetch, terms: Terms) -> Deployment:
        """Fetches, verifies, runs and times a trial's release. The robot never boots from it."""
        self._objects.fetch_missing(candidate.object_ids(), fetch)
        return self._deployer.deploy(candidate, live, terms)

    def bar(self, is_rolled_back: Callable[[Release], bool]) -> None:
        """Notes whether the installed release is behind a rollback. It renames a file, which a full disk allows."""
        with self._lock:
            try:
                due = self._barred if is_rolled_back(self._stored()) else self._current
                if (path := self._record()) != due and path.exists():
                    move_file(path, due)
            except OSError as error:
                _LOG.error("a restart with no server may not know of the latest rollback: %s", error)

    def restore(self, even_if_barred: bool = False) -> Deployment | None:
        """Loads the release that was last installed, if any."""
        with self._lock:
            if not (path := self._record()).exists():
                return None
            release = Release.model_validate_json(path.read_bytes())
        if path == self._barred and not even_if_barred:
            raise MarshalError(Code.UNAVAILABLE, f"generation {release.generation} was rolled back")
        return self._deployer.deploy(release, release, Terms())

    def _record(self) -> Path:
        return self._current if self._current.exists() else self._barred

    def _stored(self) -> Release:
        try:
            return Release.model_validate_json(self._record().read_bytes())
        except (FileNotFoundError, ValueError):
            return Release()

    def _spares(self) -> dict[str, str]:
        try:
            return _SPARES.validate_json(self._spares_path.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def _keep_spares(self, spares: dict[str, str], before: Release, release: Release) -> list[str]:
        """Notes the ECMs that `release` replaces, and returns the ids of all that are kept for a rollback."""
        replaced = {skill: ecm.id for skill, ecm in before.ecms.items() if ecm.id not in release.object_ids()}
        kept = {skill: each for skill, each in (spares | replaced).items() if skill in release.ecms}
        if kept != spares:
            write_file(self._spares_path, _SPARES.dump_json(kept))
        return list(kept.values())

    def _keep_only(self, object_ids: set[str]) -> None:
        kept = {each for object_id in object_ids | self._on_trial for each in self._objects.with_pinned(object_id)}
        self._objects.incoming.expire(0)
        remove_files([path for path in self._objects.folder.iterdir() if path.name not in kept])


def warm_up_plain() -> None:
    """Runs a first plain network. Call it before `gc.freeze`, or each full collection walks through all of Numba."""
    from skill_marshal_core.policies.policy import Policy

    contract = Contract(format=1, task="warm_up", features=("x",), activation="relu", output="linear")
    ecm = parse_ecm(encode_ecm(contract, {"layers.0.weight": np.ones((1, 1)), "layers.0.bias": np.ones(1)}))
    Policy(ecm, np.arange(1)).act(np.ones((1, 1)), np.ones(1, bool), np.zeros((1, 1)))


def warm_up_onnx() -> None:
    """Opens a first ONNX session, where that is installed. Call it before any episode runs.

    The import and the first session each hold the GIL for tens of milliseconds, which a command cannot spare.
    """
    # A robot with no such skill must start whatever its ONNX install is like. One that has any fails at that load.
    with contextlib.suppress(Exception):
        onnx, _ = onnx_libraries()
        text = '<ir_version: 8, opset_import: ["" : 17]> warm (float[1] x) => (float[1] y) {y = Tanh(x)}'
        open_session(onnx.parser.parse_model(text).SerializeToString(), "the warm-up")
