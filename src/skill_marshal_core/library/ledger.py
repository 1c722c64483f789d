"""The SQLite ledger of releases, proposals, decisions and episodes."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any, Literal

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.library.database import Database
from skill_marshal_core.library.records import Decision, EpisodeRecord, Outcome, Proposal, ProposalState, Release

Topic = Literal["attempts", "anchors", "quarantine", "pause"]


class Ledger(Database):
    """Records in and out of the tables of `schema.sql`."""

    def live(self) -> Release:
        """The release that the robot should run."""
        return self._last_release("WHERE live")

    def head(self) -> Release:
        """The newest release, which may still wait for its decision to be published."""
        return self._last_release("")

    def _last_release(self, where: str) -> Release:
        rows = self.query(f"SELECT body FROM releases {where} ORDER BY generation DESC LIMIT 1")
        return Release.model_validate_json(rows[0][0]) if rows else Release()

    def releases(self) -> list[Release]:
        return [
            Release.model_validate_json(body) for (body,) in self.query("SELECT body FROM releases ORDER BY generation")
        ]

    def release(self, generation: int) -> Release:
        ((head,),) = self.query("SELECT coalesce(max(generation), 0) FROM releases")
        if not 1 <= generation <= head:
            raise MarshalError(Code.UNKNOWN_GENERATION, f"unknown generation {generation}; valid choices: 1 to {head}")
        ((body,),) = self.query("SELECT body FROM releases WHERE generation = ?", generation)
        return Release.model_validate_json(body)

    def add_release(self, release: Release) -> None:
        self.query("INSERT INTO releases VALUES (?, 0, ?)", release.generation, release.model_dump_json())

    def mark_live(self, generation: int) -> None:
        self.query("UPDATE releases SET live = 1 WHERE generation = ? AND NOT live", generation)

    def not_yet_live(self) -> list[int]:
        """The generations that are stored and wait to be marked live, oldest first."""
        return [number for (number,) in self.query("SELECT generation FROM releases WHERE NOT live ORDER BY 1")]

    def add_decision(self, decision: Decision) -> None:
        values = (decision.id, decision.proposal_id, decision.kind, decision.model_dump_json())
        self.query("INSERT INTO decisions (id, proposal_id, kind, body) VALUES (?, ?, ?, ?)", *values)

    def decisions(self, limit: int = -1, proposal_id: str = "") -> list[Decision]:
        """The latest decisions, oldest first."""
        where, values = ("WHERE proposal_id = ?", [proposal_id]) if proposal_id else ("", [])
        rows = self.query(f"SELECT body FROM decisions {where} ORDER BY number DESC LIMIT ?", *values, limit)
        return [Decision.model_validate_json(body) for (body,) in reversed(rows)]

    def verdict(self, key: str) -> Decision:
        """The verdict on a proposal, found by the id of the proposal or of any of its decisions; or the `latest`."""
        rows = self.query(
            "SELECT body FROM decisions WHERE kind IN ('verdict', 'dry_run') AND (? IN ('latest', proposal_id) "
            "OR proposal_id = (SELECT proposal_id FROM decisions WHERE id = ?)) ORDER BY number DESC LIMIT 1",
            key,
            key,
        )
        if not rows:
            recent = self.query("SELECT id FROM decisions WHERE kind IN ('verdict', 'dry_run') ORDER BY number DESC")
            raise MarshalError(Code.NOT_FOUND, unknown("verdict", key, [found for (found,) in recent[:10]]))
        return Decision.model_validate_json(rows[0][0])

    def unpublished(self) -> list[Decision]:
        rows = self.query("SELECT body FROM decisions WHERE NOT published ORDER BY number")
        return [Decision.model_validate_json(body) for (body,) in rows]

    def mark_published(self, decision_id: str) -> None:
        self.query("UPDATE decisions SET published = 1 WHERE id = ?", decision_id)

    def save_proposal(self, proposal: Proposal, **changes: Any) -> Proposal:
        """Stores `proposal` with `changes`, keeping its place in the queue, and returns it."""
        proposal = proposal.model_copy(update=changes)
        self.query(
            "INSERT INTO proposals (id, state, body) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET state = excluded.state, body = excluded.body",
            proposal.id,
            proposal.state,
            proposal.model_dump_json(),
        )
        return proposal

    def proposal(self, proposal_id: str) -> Proposal | None:
        rows = self.query("SELECT body FROM proposals WHERE id = ?", proposal_id)
        return Proposal.model_validate_json(rows[0][0]) if rows else None

    def proposals(self, *states: ProposalState, limit: int = -1) -> list[Proposal]:
        """The proposals in any of `states`, oldest first."""
        sql = f"SELECT body FROM proposals WHERE state IN ({_slots(states)}) ORDER BY number LIMIT ?"
        rows = self.query(sql, *states, limit)
        return [Proposal.model_validate_json(body) for (body,) in rows]

    def queue_length(self) -> int:
        """How many proposals have no verdict yet."""
        return int(self.query("SELECT count(*) FROM proposals WHERE state IN ('queued', 'probing')")[0][0])

    def last_proposal(self) -> Proposal | None:
        rows = self.query("SELECT body FROM proposals ORDER BY number DESC LIMIT 1")
        return Proposal.model_validate_json(rows[0][0]) if rows else None

    def add_episode(self, episode: EpisodeRecord) -> int:
        """An episode that is sent twice is stored once. Returns how many have ever been stored."""
        values = (episode.id, episode.generation, episode.composition, episode.outcome, episode.model_dump_json())
        self.query("INSERT OR IGNORE INTO episodes VALUES (NULL, ?, ?, ?, ?, ?)", *values)
        return int(self.query("SELECT max(number) FROM episodes")[0][0])

    def prune_episodes(self, latest: int, since: int, ends: int) -> None:
        """Keeps the `latest`, and the first and last `ends` of each composition in each generation from `since` on."""
        self.query(
            "DELETE FROM episodes WHERE number IN (SELECT number FROM ("
            "SELECT number, generation, row_number() OVER run AS place, count(*) OVER whole AS size FROM episodes "
            "WINDOW whole AS (PARTITION BY generation, composition), run AS (whole ORDER BY number)"
            ") WHERE number <= (SELECT max(number) FROM episodes) - ? "
            "AND (generation < ? OR (place > ? AND place <= size - ?)))",
            *(latest, since, ends, ends),
        )

    def episodes(self, limit: int = -1) -> list[EpisodeRecord]:
        """The latest episodes, oldest first."""
        rows = self.query("SELECT body FROM episodes ORDER BY number DESC LIMIT ?", limit)
        return [EpisodeRecord.model_validate_json(body) for (body,) in reversed(rows)]

    def outcomes(self, composition: str, generations: Collection[int], limit: int, newest: bool) -> list[Outcome]:
        """The outcomes under some generations, from the newest back or from the oldest on."""
        rows = self.query(
            f"SELECT outcome FROM episodes WHERE composition = ? AND generation IN ({_slots(generations)}) "
            f"ORDER BY number {'DESC' if newest else 'ASC'} LIMIT ?",
            composition,
            *generations,
            limit,
        )
        return [outcome for (outcome,) in rows]

    def facts(self, topic: Topic) -> dict[str, Any]:
        return {key: json.loads(v) for key, v in self.query("SELECT key, value FROM facts WHERE topic = ?", topic)}

    def set_fact(self, topic: Topic, key: str, value: object) -> None:
        """None removes the fact."""
        self.query("DELETE FROM facts WHERE topic = ? AND key = ?", topic, key)
        if value is not None:
            self.query("INSERT INTO facts VALUES (?, ?, ?)", topic, key, json.dumps(value))


def _slots(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))
