"""The SQLite ledger of releases, proposals, decisions and episodes."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any, Literal

from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.library.database import Database
from skill_marshal_core.library.records import (
    IN_QUEUE,
    JUDGEMENTS,
    WAITING,
    Decision,
    EpisodeRecord,
    Outcome,
    Proposal,
    ProposalState,
    Release,
)

Topic = Literal["attempts", "anchors", "quarantine", "pause"]
"""The facts that a pulled copy has too."""
LocalTopic = Literal["library", "watches", "atomic_due", "atomic", "gave_nan", "trials", "pins", "robots", "recent"]

_PRUNE_BATCH = 2000
_MOST_CHOICES = 10


class Ledger(Database):
    """Reads and writes the library's records. Thread-safe."""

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

    def update_that_brought(self, skill: str, ecm_id: str) -> int | None:
        """The latest generation in which an accepted proposal made `ecm_id` the version of `skill`."""
        rows = self.query(
            "SELECT new.generation FROM releases new JOIN releases old ON old.generation = new.generation - 1 "
            "WHERE json_extract(new.body, ?1) = ?2 AND json_extract(new.body, '$.origin') = 'update' "
            "AND json_extract(old.body, ?1) != ?2 ORDER BY new.generation DESC LIMIT 1",
            f'$.ecms."{skill}".id',
            ecm_id,
        )
        return rows[0][0] if rows else None

    def has_deployed(self, name: str, composition_id: str, ecms: dict[str, str]) -> bool:
        """Whether any release has had this composition with these ECM ids, by skill."""
        wanted = {f'$.compositions."{name}"': composition_id} | {f'$.ecms."{k}".id': v for k, v in ecms.items()}
        where = " AND ".join(["json_extract(body, ?) = ?"] * len(wanted))
        values = [value for pair in wanted.items() for value in pair]
        return bool(self.query(f"SELECT 1 FROM releases WHERE {where} ORDER BY generation DESC LIMIT 1", *values))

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
        """A verdict, by `latest` or by the start of an id.

        A verdict's own id gives that one. The id of a proposal, or of its other decisions, gives its latest.
        """
        judged = f"SELECT id, body FROM decisions WHERE kind IN {JUDGEMENTS}"
        if key == "latest":
            rows = self.query(f"{judged} ORDER BY number DESC LIMIT 1")
        else:
            found = self.whole_id(key)
            rows = self.query(f"{judged} AND id = ?", found) or self.query(
                f"{judged.replace('kind', '+kind')} AND proposal_id IN "
                "(?1, (SELECT proposal_id FROM decisions WHERE id = ?1)) ORDER BY number DESC LIMIT 1",
                found,
            )
        if not rows:
            recent = self.query(f"{judged} ORDER BY number DESC LIMIT {_MOST_CHOICES}")
            hint = "" if recent else "; 'propose' records one, and 'check' does not"
            raise MarshalError(Code.NOT_FOUND, unknown("verdict", key, [found for found, _ in recent]) + hint)
        return Decision.model_validate_json(rows[0][1])

    def find_proposal(self, prefix: str) -> Proposal:
        """The proposal whose id starts with `prefix`. A decision's id stands for the proposal that it is about."""
        found = self.whole_id(prefix)
        about = self.query("SELECT proposal_id FROM decisions WHERE id = ?", found)
        if (proposal := self.proposal(about[0][0] if about else found)) is None:
            still_open = [each.id for each in self.proposals(*IN_QUEUE, *WAITING, limit=_MOST_CHOICES)]
            raise MarshalError(Code.NOT_FOUND, unknown("proposal", f"{prefix:.200}", still_open))
        return proposal

    def whole_id(self, prefix: str) -> str:
        """The one proposal's id that starts with `prefix`, else the one decision's, else the empty text."""
        for table in ("proposals", "decisions") if prefix else ():
            sql = f"SELECT id FROM {table} WHERE id >= ? AND id < ? LIMIT {_MOST_CHOICES}"
            found = [each for (each,) in self.query(sql, prefix, f"{prefix}~")]
            if len(found) > 1:
                raise MarshalError(Code.BAD_PARAMETER, f"'{prefix}' starts more than one id: {', '.join(found)}")
            if found:
                return str(found[0])
        return ""

    def unpublished(self) -> list[Decision]:
        rows = self.query("SELECT body FROM decisions WHERE NOT published ORDER BY number")
        return [Decision.model_validate_json(body) for (body,) in rows]

    def mark_published(self, decision_id: str) -> None:
        self.query("UPDATE decisions SET published = 1 WHERE id = ?", decision_id)

    def save_proposal(self, proposal: Proposal, **changes: Any) -> Proposal:
        """Stores `proposal` with `changes`, keeping its place in the queue. Only `governance.states` calls it."""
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

    def being_extended(self) -> list[Proposal]:
        """The proposals that are in the queue for an extension, oldest first."""
        where = f"state IN {IN_QUEUE} AND json_extract(body, '$.extended_to')"
        rows = self.query(f"SELECT body FROM proposals WHERE {where} ORDER BY number")
        return [Proposal.model_validate_json(body) for (body,) in rows]

    def queue_length(self) -> int:
        """How many proposals wait for their probes to end."""
        return int(self.query(f"SELECT count(*) FROM proposals WHERE state IN {IN_QUEUE}")[0][0])

    def last_proposal(self) -> Proposal | None:
        rows = self.query("SELECT body FROM proposals ORDER BY number DESC LIMIT 1")
        return Proposal.model_validate_json(rows[0][0]) if rows else None

    def has_episode(self, episode_id: str) -> bool:
        return bool(self.query("SELECT 1 FROM episodes WHERE id = ?", episode_id))

    def add_episode(self, episode: EpisodeRecord, counted: bool = True) -> int:
        """Stores an episode, once however often it is sent. Returns how many have ever been stored.

        Unless it is `counted`, it is no part of its generation's tally or outcomes.
        """
        generation = episode.generation if counted else 0
        values = (episode.id, generation, episode.composition, episode.outcome, episode.model_dump_json())
        self.query("INSERT OR IGNORE INTO episodes VALUES (NULL, ?, ?, ?, ?, ?)", *values)
        return int(self.query("SELECT max(number) FROM episodes")[0][0])

    def count_episode(self, episode_id: str) -> None:
        """Adds an episode that was stored uncounted to its generation's tally and outcomes."""
        fields = "number, id, json_extract(body, '$.generation'), composition, outcome, body"
        self.query(f"REPLACE INTO episodes SELECT {fields} FROM episodes WHERE id = ? AND generation = 0", episode_id)

    def prune_episodes(self, latest: int, since: int, ends: int) -> None:
        """Drops old episodes, one batch a call, going round and round the table.

        It keeps the `latest`, and the first and last `ends` of each composition in each generation from `since` on.
        """
        batch = self.query(
            "SELECT number, generation, composition FROM episodes WHERE number > ? "
            f"AND number <= (SELECT max(number) FROM episodes) - ? ORDER BY number LIMIT {_PRUNE_BATCH}",
            *(self.fact("library", "pruned_to") or 0, latest),
        )
        self.set_fact("library", "pruned_to", batch[-1][0] if len(batch) == _PRUNE_BATCH else None)
        run = "FROM episodes WHERE generation = ?1 AND composition = ?2"
        middle = (
            f"number > (SELECT number {run} ORDER BY number LIMIT 1 OFFSET {ends - 1}) AND "
            f"number < (SELECT number {run} ORDER BY number DESC LIMIT 1 OFFSET {ends - 1})"
        )
        for generation, composition in {row[1:] for row in batch}:
            sql = f"DELETE {run} AND number BETWEEN ?3 AND ?4 AND {'TRUE' if generation < since else middle}"
            self.query(sql, generation, composition, batch[0][0], batch[-1][0])

    def tally(self, generation: int) -> tuple[dict[Outcome, int], float | None]:
        """How many episodes of a generation have ended in each way, and when the one that came last ended."""
        sql = "SELECT outcome, count, last_time FROM tallies WHERE generation = ? ORDER BY last_number"
        rows = self.query(sql, generation)
        return {outcome: count for outcome, count, _ in sorted(rows)}, rows[-1][2] if rows else None

    def recent_use(self, latest: int) -> dict[str, int]:
        """How many of the robot's `latest` episodes ran each composition."""
        recent = "SELECT composition FROM episodes ORDER BY number DESC LIMIT ?"
        return dict(self.query(f"SELECT composition, count(*) FROM ({recent}) GROUP BY composition", latest))

    def episodes(self, limit: int = -1) -> list[EpisodeRecord]:
        """The latest episodes, oldest first."""
        rows = self.query("SELECT body FROM episodes ORDER BY number DESC LIMIT ?", limit)
        return [EpisodeRecord.model_validate_json(body) for (body,) in reversed(rows)]

    def outcomes(self, composition: str, generations: Collection[int], limit: int, newest: bool) -> list[Outcome]:
        """The outcomes under some generations, from the newest back or from the oldest on."""
        return self._outcomes(
            composition, f"IN ({_slots(generations)})", generations, limit, "DESC" if newest else "ASC"
        )

    def outcomes_since(self, composition: str, generation: int, limit: int) -> list[Outcome]:
        """The outcomes from `generation` on, oldest first."""
        return self._outcomes(composition, ">= ?", [generation], limit, "ASC")

    def _outcomes(self, composition: str, test: str, values: Collection[int], limit: int, way: str) -> list[Outcome]:
        rows = self.query(
            "SELECT outcome FROM episodes INDEXED BY episodes_by_composition WHERE composition = ? "
            f"AND generation {test} ORDER BY generation {way}, number {way} LIMIT ?",
            *(composition, *values, limit),
        )
        return [outcome for (outcome,) in rows]

    def summary(self, ecm_id: str) -> Summary | None:
        rows = self.query("SELECT body FROM summaries WHERE id = ?", ecm_id)
        return Summary.model_validate_json(rows[0][0]) if rows else None

    def add_summary(self, summary: Summary) -> None:
        self.query("INSERT OR IGNORE INTO summaries VALUES (?, ?)", summary.id, summary.model_dump_json())

    def facts(self, topic: Topic | LocalTopic) -> dict[str, Any]:
        return {key: json.loads(v) for key, v in self.query("SELECT key, value FROM facts WHERE topic = ?", topic)}

    def fact(self, topic: Topic | LocalTopic, key: str) -> Any:
        """One fact, or None."""
        rows = self.query("SELECT value FROM facts WHERE topic = ? AND key = ?", topic, key)
        return json.loads(rows[0][0]) if rows else None

    def set_fact(self, topic: Topic | LocalTopic, key: str, value: object) -> None:
        """Stores a fact, or with None removes it."""
        self.query("DELETE FROM facts WHERE topic = ? AND key = ?", topic, key)
        if value is not None:
            self.query("INSERT INTO facts VALUES (?, ?, ?)", topic, key, json.dumps(value))


def _slots(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))
