CREATE TABLE setting (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- All that users save: flows, connections, accounts and so on.
CREATE TABLE item (
    seq INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    shared INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (kind, id)
);
CREATE INDEX item_name ON item (kind, name);
CREATE INDEX item_sight ON item (kind, seq, owner, shared, id);

CREATE TABLE token (
    hash TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    user_id TEXT NOT NULL,
    -- What a logout, or the deletion of an API token, ends.
    session TEXT NOT NULL,
    expires TEXT NOT NULL
);
CREATE INDEX token_session ON token (session);

CREATE TABLE run (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    job_id TEXT NOT NULL,
    status TEXT NOT NULL,
    ended TEXT,
    body TEXT NOT NULL
);
CREATE INDEX run_job ON run (job_id, status);
CREATE INDEX run_latest ON run (job_id, seq);
CREATE INDEX run_status ON run (status);
CREATE INDEX run_ended ON run (ended);

-- A run's large parts, which lists do not read.
CREATE TABLE run_part (
    run TEXT NOT NULL REFERENCES run (id) ON DELETE CASCADE,
    part TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run, part)
);

CREATE TABLE log (
    seq INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES run (id) ON DELETE CASCADE,
    time TEXT NOT NULL,
    level TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX log_run ON log (run);

CREATE TABLE audit (seq INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);
CREATE TRIGGER audit_no_update BEFORE UPDATE ON audit BEGIN SELECT raise(ABORT, 'the audit log only grows'); END;
CREATE TRIGGER audit_no_delete BEFORE DELETE ON audit BEGIN SELECT raise(ABORT, 'the audit log only grows'); END;
