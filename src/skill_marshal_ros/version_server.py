"""The `version_server` node."""

from __future__ import annotations

import array
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.fleet.uptake import probed_with
from skill_marshal_core.library.file_server import FileServer
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.plan import Plan, plan_in_force
from skill_marshal_core.library.records import Record, Release
from skill_marshal_core.schema import check_name
from skill_marshal_ros import qos
from skill_marshal_ros.background import Lane, serve_in
from skill_marshal_ros.diagnostics import Diagnostics, Health
from skill_marshal_ros.fleet_names import ARRIVALS, files_for
from skill_marshal_ros.messages import decision_message, ecm_message, release_message
from skill_marshal_ros.parameters import LibraryParameters, check_given, declare
from skill_marshal_ros.pieces import READ_OPTIONS, give_piece
from skill_marshal_ros.runtime import LOG, every, refuse_options, run_node

_MAX_DECISIONS, _MAX_EPISODES = 1000, 100_000
"""Every client of a service receives every reply, so a report must stay small."""


class VersionServer(Node):
    """Serves the library to the robots. It only reads, and may start before the library exists.

    It follows the library's path, so after a restore from a backup it serves what was restored.

    Publishes:
        ~/release (Release), /diagnostics
    Subscribes:
        ~/robots (KeyValue), on which a robot asks for ~/files/<robot_id>
    Services:
        ~/get_file, ~/files/<robot_id>, ~/get_report, ~/list_ecms, ~/list_decisions
    Parameters:
        `library`
    """

    def __init__(self) -> None:
        super().__init__("version_server")
        check_given(self, LibraryParameters)
        self._folder = library_folder(declare(self, LibraryParameters).library)
        self._opened: Library | None = None
        self._release, self._plan, self._complaint = Release(), Plan(), ""
        self._software: dict[str, dict[str, str]] = {}
        self._releases = self.create_publisher(msg.Release, "~/release", qos.LATCHED)
        reports = Lane(self)
        self._files = FileServer(self._folder / "objects")
        self._downloads, self._file_services = Lane(self, threads=4), set[str]()
        self._offer_files("~/get_file")
        self.create_subscription(msg.KeyValue, ARRIVALS, self._on_arrival, qos.HISTORY)
        serve_in(reports, self, srv.GetFile, "~/get_report", self._get_report, READ_OPTIONS)
        serve_in(reports, self, srv.ListEcms, "~/list_ecms", self._list_ecms)
        serve_in(reports, self, srv.ListDecisions, "~/list_decisions", self._list_decisions)
        every(self, 0.05, self._follow_ledger)
        Diagnostics(self, self._health)

    def _on_arrival(self, robot: Any) -> None:
        self._offer_files(files_for(check_name(robot.key)))

    def _offer_files(self, name: str) -> None:
        if name not in self._file_services:
            serve_in(self._downloads, self, srv.GetFile, name, self._get_file, READ_OPTIONS)
            self._file_services.add(name)

    def _live(self) -> Release:
        """The live release of whatever library is at the path now."""
        if self._opened is not None and self._opened.ledger.was_touched():
            self._opened.close()
            self._opened = None
        self._opened = self._opened or Library(self._folder)
        return self._opened.active()

    @contextlib.contextmanager
    def _library(self) -> Iterator[Library]:
        """The library, opened anew for one request."""
        with Library(self._folder) as library:
            library.active()
            yield library

    def _follow_ledger(self) -> None:
        try:
            release = self._live()
            assert self._opened
            plan = plan_in_force(self._opened.ledger)
            # The two are stored together, and must not be served from either side of that.
            if (release, plan) != (self._release, self._plan) and self._live() != release:
                return
        except MarshalError as error:
            if error.message != self._complaint:
                self._complaint = error.message
                if error.code == Code.EMPTY_LIBRARY:
                    LOG.info("waiting for a first release in %s", self._folder)
                else:
                    LOG.error("%s", error)
            return
        self._complaint = ""
        if release != self._release:
            if release.generation <= self._release.generation:
                LOG.warning("the library was replaced, and is at generation %d", release.generation)
            LOG.info("serving generation %d", release.generation)
        if (release, plan) != (self._release, self._plan):
            self._release, self._plan = release, plan
            self._releases.publish(self._with_software(release_message(release, plan)))

    def _with_software(self, message: Any) -> Any:
        """Adds to each ECM that may run outside a scheduler the versions that it was probed with."""
        known, self._software = self._software, {}
        for ecm in message.ecms:
            with contextlib.suppress(MarshalError):
                assert self._opened
                self._software[ecm.id] = known[ecm.id] if ecm.id in known else probed_with(self._opened.ledger, ecm.id)
            if software := self._software.get(ecm.id):
                ecm.details_json = json.dumps({"software": software})
        return message

    def _health(self) -> Health:
        try:
            generation = self._live().generation
        except MarshalError as error:
            if error.code != Code.EMPTY_LIBRARY:
                raise
            if self._release.generation:
                return Health("error", "the library that it served is gone", {"library": self._folder})
            return Health("warn", "waiting for a first release", {"library": self._folder})
        return Health("ok", f"serving generation {generation}", {"library": self._folder, "generation": generation})

    def _get_report(self, request: Any, response: Any) -> None:
        """Gives what the commands show, as JSON; or a piece of a file, which `get_file` would send the robot too."""
        if request.id.startswith("file/"):
            give_piece(self._files.piece, request.id.removeprefix("file/"), request, response)
            return
        refuse_options(request)
        link = LocalLink(self._folder)
        report: Record
        match request.id.split("/"):
            case ["overview"]:
                report = link.overview()
            case ["snapshot"]:
                report = link.snapshot()
            case ["history", limit] if limit.isdecimal():
                report = link.history(_within(limit, _MAX_DECISIONS))
            case ["episodes", limit] if limit.isdecimal():
                report = link.episodes(_within(limit, _MAX_EPISODES))
            case _:
                choices = ["overview", "snapshot", "history/N", "episodes/N", "file/ID"]
                raise MarshalError(Code.NOT_FOUND, unknown("report", request.id, choices))
        response.details_json = report.model_dump_json()

    def _get_file(self, request: Any, response: Any) -> None:
        if request.options:
            give_piece(self._files.piece, request.id, request, response)
            return
        with self._library():
            response.data = array.array("B", self._files.whole(request.id))

    def _list_ecms(self, request: Any, response: Any) -> None:
        with self._library() as library:
            releases = library.ledger.releases()
        versions = {(skill, ecm.id): ecm for release in releases for skill, ecm in release.ecms.items()}
        skills = dict.fromkeys(skill for skill, _ in versions)
        if request.skill and request.skill not in skills:
            raise MarshalError(Code.UNKNOWN_SKILL, unknown("skill", request.skill, skills))
        response.ecms = [
            ecm_message(skill, ecm) for (skill, _), ecm in versions.items() if request.skill in ("", skill)
        ]

    def _list_decisions(self, request: Any, response: Any) -> None:
        with self._library() as library:
            proposal_id = request.proposal_id and (library.ledger.whole_id(request.proposal_id) or request.proposal_id)
            decisions = library.ledger.decisions(request.limit, proposal_id)
        response.decisions = [decision_message(decision) for decision in decisions]


def _within(limit: str, most: int) -> int:
    if float(limit) > most:
        raise MarshalError(
            Code.BAD_PARAMETER, f"over ROS the limit is at most {most:,}; read more from the library itself"
        )
    return int(limit)


def main() -> None:
    run_node(VersionServer)


if __name__ == "__main__":
    main()
