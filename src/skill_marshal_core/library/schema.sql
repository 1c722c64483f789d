-- Format 1. migrations.py makes each later format from it, for a new library too.

CREATE TABLE releases (generation INTEGER PRIMARY KEY, live INTEGER NOT NULL DEFAULT 0, body TEXT NOT NULL);

CREATE TABLE decisions (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    proposal_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    published INTEGER NOT NULL DEFAULT 0,
    body TEXT NOT NULL
);
CREATE INDEX decisions_by_proposal ON decisions (proposal_id);
CREATE INDEX decisions_unpublished ON decisions (number) WHERE NOT published;
CREATE UNIQUE INDEX one_verdict ON decisions (proposal_id) WHERE kind IN ('verdict', 'dry_run');

CREATE TABLE proposals (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX proposals_by_state ON proposals (state);

CREATE TABLE episodes (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    generation INTEGER NOT NULL,
    composition TEXT NOT NULL,
    outcome TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX episodes_by_release ON episodes (generation, composition);

-- Small facts that change: attempts, anchors, quarantine and the pause.
CREATE TABLE facts (topic TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (topic, key));
