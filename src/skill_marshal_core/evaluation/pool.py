"""Episodes that were run along a stream, and a pool of them that waits for a proposal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from skill_marshal_core.sim.episodes import NO_EPISODES, Episodes
from skill_marshal_core.sim.snapshots import NO_SNAPSHOTS, Snapshots


class Prefix(NamedTuple):
    """One program's episodes on the first seeds of a stream, with no gap, and the snapshots that were kept of them."""

    episodes: Episodes = NO_EPISODES
    snapshots: Snapshots = NO_SNAPSHOTS

    def followed_by(self, more: Prefix) -> Prefix:
        return Prefix(Episodes.join([self.episodes, more.episodes]), Snapshots.join([self.snapshots, more.snapshots]))


class Pool(NamedTuple):
    """The episodes of one composition's references, on a stream of their own. It is never written anywhere.

    Attributes:
        engine: The name of the engine that ran them; empty until some have run.
        prefixes: By `Lineup.key`. They are equally long.
        software: The versions that ran them. A user's module may be edited while a governor runs.
    """

    stream: str
    engine: str
    prefixes: Mapping[str, Prefix]
    software: Mapping[str, str] | None = None

    def followed_by(self, more: Pool) -> Pool:
        """This pool and its next episodes. If other software ran those, it is an empty one on the same stream."""
        if self.episodes and self.software != more.software:
            return Pool(self.stream, "", dict.fromkeys(self.prefixes, Prefix()))
        return more._replace(
            prefixes={key: mine.followed_by(more.prefixes[key]) for key, mine in self.prefixes.items()}
        )

    @property
    def episodes(self) -> int:
        return min(len(each.episodes) for each in self.prefixes.values())

    @property
    def size(self) -> int:
        """The bytes of its snapshots, which are nearly all of it."""
        return sum(each.snapshots.size for each in self.prefixes.values())
