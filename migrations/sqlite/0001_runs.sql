CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Below runs/ in object storage.
    folder TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    suite TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'completed', 'paused', 'cancelled', 'deleting')),
    -- What a running run is waiting for, or why it was paused or cancelled.
    reason TEXT NOT NULL,
    -- How many times the run has been resumed.
    round INTEGER NOT NULL,
    pool TEXT NOT NULL,
    cases INTEGER NOT NULL,
    repeats INTEGER NOT NULL,
    seed INTEGER NOT NULL,
    config_path TEXT NOT NULL,
    config_hash TEXT NOT NULL,
    -- RunOptions as JSON.
    options TEXT NOT NULL,
    idempotency_key TEXT UNIQUE,
    submitted_by TEXT NOT NULL,
    created_at_ms INTEGER NOT NULL,
    round_began_at_ms INTEGER NOT NULL,
    ended_at_ms INTEGER,
    -- The webhook has been told of the end of every round before this one.
    unannounced_round INTEGER NOT NULL DEFAULT 0,
    CHECK ((state = 'running') = (ended_at_ms IS NULL))
) STRICT;
CREATE INDEX runs_running ON runs (id) WHERE state = 'running';
CREATE INDEX runs_by_end ON runs (ended_at_ms);

CREATE TABLE run_tags (
    run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    tag TEXT NOT NULL,
    PRIMARY KEY (run_id, tag)
) STRICT;

CREATE TABLE run_agents (
    run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    agent_index INTEGER NOT NULL,
    agent TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    planned INTEGER NOT NULL,
    passed INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    errored INTEGER NOT NULL,
    score_sum REAL NOT NULL,
    tool_calls INTEGER NOT NULL,
    -- JSON: milliseconds to number of jobs.
    latencies TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    judge_input_tokens INTEGER NOT NULL,
    judge_output_tokens INTEGER NOT NULL,
    calls_without_usage INTEGER NOT NULL,
    cost_usd REAL NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    -- How far along the shuffled order jobs may have been sent in this round.
    fed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run_id, agent_index)
) STRICT;

-- Without a foreign key, which would cost a look-up for every row.
CREATE TABLE results (
    run_id INTEGER NOT NULL,
    job INTEGER NOT NULL,
    round INTEGER NOT NULL,
    case_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    repeat_index INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    score REAL,
    error_source TEXT,
    cause TEXT NOT NULL,
    expected TEXT NOT NULL,
    actual TEXT NOT NULL,
    latency_ms INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    checks_hash TEXT NOT NULL,
    extracted TEXT NOT NULL,
    finished_at_ms INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    judge_input_tokens INTEGER NOT NULL,
    judge_output_tokens INTEGER NOT NULL,
    calls_without_usage INTEGER NOT NULL,
    cost_usd REAL NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    pack TEXT NOT NULL,
    pack_offset INTEGER NOT NULL,
    pack_length INTEGER NOT NULL,
    PRIMARY KEY (run_id, job)
) STRICT;
CREATE INDEX results_not_passed ON results (run_id, job) WHERE outcome <> 'passed';

-- The packs whose results a run has counted. A pack is counted once, and kept while any run names it.
CREATE TABLE packs (
    run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    pack TEXT NOT NULL,
    PRIMARY KEY (run_id, pack)
) STRICT;
CREATE INDEX packs_by_key ON packs (pack);

CREATE TABLE tokens (
    sha256 TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('read', 'submit', 'admin')),
    created_at_ms INTEGER NOT NULL,
    revoked_at_ms INTEGER
) STRICT;
CREATE UNIQUE INDEX tokens_in_use ON tokens (name) WHERE revoked_at_ms IS NULL;

-- Local processes lock their runs instead, and all write in term 0.
CREATE TABLE leader (
    term INTEGER NOT NULL,
    name TEXT NOT NULL,
    expires_at_ms INTEGER NOT NULL
) STRICT;
INSERT INTO leader VALUES (0, '', 0);
