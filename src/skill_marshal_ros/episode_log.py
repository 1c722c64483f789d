"""Hands what the scheduler sees and does to the recorder, if episodes are recorded."""

from __future__ import annotations

import time
from pathlib import Path

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.library.records import EpisodeRecord, Release
from skill_marshal_core.robot.episode import Episode
from skill_marshal_ros.runtime import LOG

_FLUSH_SECONDS = 2.0


class EpisodeLog:
    """Records nothing with a budget of 0, or where the `mcap` library is not installed."""

    def __init__(self, folder: Path, megabytes: float) -> None:
        self._recorder = None
        try:
            if megabytes:
                from skill_marshal_core.robot import recorder, recording

                self._recorder, self._kinds = recorder.Recorder(folder, int(megabytes * 1e6)), recording
                LOG.info("recording up to %g MB of episodes in %s", megabytes, folder)
        except MarshalError as error:
            LOG.info("%s", error)
        self._last: object = None

    def begin(self, release: Release, program: Program) -> None:
        if self._recorder:
            ecms = {skill: ecm.id for skill, ecm in program.ecms.items()}
            about = {"generation": release.generation, "release_id": release.decision_id}
            self._recorder.begin(self._kinds.Heading(composition=program.composition, ecms=ecms, **about))

    def add(self, episode: Episode) -> None:
        """Records the last observation that `episode` answered, unless that has been recorded."""
        if self._recorder and (answered := episode.answered) and answered is not self._last:
            self._last = answered
            self._recorder.add(self._kinds.Step(time.time_ns(), *answered))

    def end(self, episode: Episode, record: EpisodeRecord) -> None:
        if self._recorder:
            self.add(episode)
            self._recorder.end(seed=episode.seed, **record.model_dump(include={"id", "outcome", "phase", "cause"}))

    def close(self) -> None:
        if self._recorder:
            self._recorder.flush(_FLUSH_SECONDS)
