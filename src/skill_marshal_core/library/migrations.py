"""Brings a ledger of any released format up to the present one.

`schema.sql` is format 1, and each step makes the next format. A released step never changes, so it works on rows and
JSON, and uses none of the records or settings that later versions may alter.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

_TABLES_2 = (
    "CREATE TABLE summaries (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
    "CREATE INDEX releases_not_live ON releases (generation) WHERE NOT live",
    "CREATE INDEX decisions_by_kind ON decisions (kind)",
    "CREATE INDEX episodes_by_composition ON episodes (composition, generation)",
    # The monitor goes on with the latest update, which is all that it watched.
    "INSERT INTO facts SELECT 'library', 'watched_to', coalesce(max(generation) - 1, 0) FROM releases",
    """CREATE TABLE tallies (
        generation INTEGER NOT NULL, outcome TEXT NOT NULL, count INTEGER NOT NULL, last_number INTEGER NOT NULL,
        last_time REAL, PRIMARY KEY (generation, outcome))""",
    # Beside max(), SQLite reads the other columns from the row that holds it.
    """INSERT INTO tallies SELECT generation, outcome, count(*), max(number), json_extract(body, '$.time')
        FROM episodes GROUP BY generation, outcome""",
    """CREATE TRIGGER tally AFTER INSERT ON episodes BEGIN
        INSERT INTO tallies VALUES (NEW.generation, NEW.outcome, 1, NEW.number, json_extract(NEW.body, '$.time'))
        ON CONFLICT (generation, outcome)
        DO UPDATE SET count = count + 1, last_number = excluded.last_number, last_time = excluded.last_time; END""",
)
_DEFAULTS_1 = {
    "tau": 5.0, "episodes": 30, "first_seed": 10_000, "margin": 10.0, "alpha": 0.05, "min_success": 10.0,
    "max_force": 0.0, "max_speed": 0.0, "max_duration": 0.0, "robot": "sim", "approval": "auto",
}  # fmt: skip


def _to_format_2(db: sqlite3.Connection, folder: Path) -> None:
    """Adds ECM summaries and episode tallies, and has each open proposal record what it was judged under."""
    for statement in _TABLES_2:
        db.execute(statement)
    anchors = {key: json.loads(v)[-1] for key, v in db.execute("SELECT key, value FROM facts WHERE topic = 'anchors'")}
    library_settings, saved_at = _settings_1(folder / "settings.json")
    for number, body, verdict in db.execute(
        "SELECT p.number, p.body, d.body FROM proposals p LEFT JOIN decisions d ON d.proposal_id = p.id "
        "AND d.kind = 'verdict' WHERE state IN ('probing', 'inconclusive', 'awaiting_approval', 'held')"
    ).fetchall():
        proposal, evidence = json.loads(body), json.loads(verdict)["evidence"] if verdict else {}
        proposal["anchors"], proposal["judged_under"] = anchors, evidence.get("settings", {})
        if verdict and proposal["selector"] == "certified":
            compared = (each for each in evidence.get("comparisons", ()) if each["against"] == "anchor")
            proposal["anchors"] = {each["subject"]: each["generation"] for each in compared}
        # Format 1 did not record `--set`. Only that explains a difference from settings that were there first.
        used = proposal["judged_under"] if verdict and json.loads(verdict)["time"] > saved_at else {}
        proposal["own_settings"] = {k: used[k] for k, value in library_settings.items() if used.get(k, value) != value}
        db.execute("UPDATE proposals SET body = ? WHERE number = ?", (json.dumps(proposal), number))


def _settings_1(path: Path) -> tuple[dict[str, Any], float]:
    """The library's settings, and when they were saved: before all else if they never were, after if unreadable."""
    try:
        saved = _DEFAULTS_1 | json.loads(path.read_bytes())
        return {k: v for k, v in saved.items() if k in _DEFAULTS_1 or "selector" in k}, path.stat().st_mtime
    except FileNotFoundError:
        return _DEFAULTS_1, 0.0
    except (OSError, ValueError, TypeError):
        return _DEFAULTS_1, float("inf")


def _to_format_3(db: sqlite3.Connection, _: Path) -> None:
    """Adds the episodes of trials on the robots."""
    db.execute(
        """CREATE TABLE turns (
        episode TEXT PRIMARY KEY, request TEXT NOT NULL, trial TEXT NOT NULL, composition TEXT NOT NULL,
        pair INTEGER NOT NULL, robot TEXT NOT NULL, is_candidate INTEGER NOT NULL, time REAL NOT NULL,
        is_reported INTEGER NOT NULL, success INTEGER, told_by TEXT NOT NULL, session TEXT NOT NULL,
        UNIQUE (trial, composition, pair, is_candidate))"""
    )


STEPS: tuple[Callable[[sqlite3.Connection, Path], None], ...] = (_to_format_2, _to_format_3)
FORMAT = 1 + len(STEPS)


def migrate(db: sqlite3.Connection, found: int, folder: Path) -> None:
    """Takes `db` from format `found`, which is 0 if it is blank, to `FORMAT` in one transaction."""
    try:
        db.executescript("BEGIN IMMEDIATE;" + ("" if found else Path(__file__).with_name("schema.sql").read_text()))
        for step in STEPS[max(found, 1) - 1 :]:
            step(db, folder)
        db.execute(f"PRAGMA user_version = {FORMAT}")
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.rollback()
