CREATE TABLE runs (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Below runs/ in object storage.
    folder TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    suite TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('running', 'completed', 'paused', 'cancelled', 'deleting')),
    -- What a running run is waiting for, or why it was paused or cancelled.
    reason TEXT NOT NULL,
    -- How many times the run has been resumed.
    round BIGINT NOT NULL,
    pool TEXT NOT NULL,
    cases BIGINT NOT NULL,
    repeats BIGINT NOT NULL,
    seed BIGINT NOT NULL,
    config_path TEXT NOT NULL,
    config_hash TEXT NOT NULL,
    -- RunOptions as JSON.
    options TEXT NOT NULL,
    idempotency_key TEXT UNIQUE,
    submitted_by TEXT NOT NULL,
    created_at_ms BIGINT NOT NULL,
    round_began_at_ms BIGINT NOT NULL,
    ended_at_ms BIGINT,
    -- The webhook has been told of the end of every round before this one.
    unannounced_round BIGINT NOT NULL DEFAULT 0,
    CHECK ((state = 'running') = (ended_at_ms IS NULL))
);
CREATE INDEX runs_running ON runs (id) WHERE state = 'running';
CREATE INDEX runs_by_end ON runs (ended_at_ms);

CREATE TABLE run_tags (
    run_id BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
    tag TEXT NOT NULL,
    PRIMARY KEY (run_id, tag)
);

CREATE TABLE run_agents (
    run_id BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
    agent_index BIGINT NOT NULL,
    agent TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    planned BIGINT NOT NULL,
    passed BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    errored BIGINT NOT NULL,
    score_sum DOUBLE PRECISION NOT NULL,
    tool_calls BIGINT NOT NULL,
    -- JSON: milliseconds to number of jobs.
    latencies TEXT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cached_input_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    reasoning_tokens BIGINT NOT NULL,
    judge_input_tokens BIGINT NOT NULL,
    judge_output_tokens BIGINT NOT NULL,
    calls_without_usage BIGINT NOT NULL,
    cost_usd DOUBLE PRECISION NOT NULL,
    unpriced_calls BIGINT NOT NULL,
    -- How far along the shuffled order jobs may have been sent in this round.
    fed BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (run_id, agent_index)
);

-- Without a foreign key, which would cost a look-up for every row.
CREATE TABLE results (
    run_id BIGINT NOT NULL,
    job BIGINT NOT NULL,
    round BIGINT NOT NULL,
    case_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    repeat_index BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    score DOUBLE PRECISION,
    error_source TEXT,
    cause TEXT NOT NULL,
    expected TEXT NOT NULL,
    actual TEXT NOT NULL,
    latency_ms BIGINT NOT NULL,
    tool_calls BIGINT NOT NULL,
    checks_hash TEXT NOT NULL,
    extracted TEXT NOT NULL,
    finished_at_ms BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    cached_input_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    reasoning_tokens BIGINT NOT NULL,
    judge_input_tokens BIGINT NOT NULL,
    judge_output_tokens BIGINT NOT NULL,
    calls_without_usage BIGINT NOT NULL,
    cost_usd DOUBLE PRECISION NOT NULL,
    unpriced_calls BIGINT NOT NULL,
    pack TEXT NOT NULL,
    pack_offset BIGINT NOT NULL,
    pack_length BIGINT NOT NULL,
    PRIMARY KEY (run_id, job)
);
CREATE INDEX results_not_passed ON results (run_id, job) WHERE outcome <> 'passed';

-- The packs whose results a run has counted. A pack is counted once, and kept while any run names it.
CREATE TABLE packs (
    run_id BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
    pack TEXT NOT NULL,
    PRIMARY KEY (run_id, pack)
);
CREATE INDEX packs_by_key ON packs (pack);

CREATE TABLE tokens (
    sha256 TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('read', 'submit', 'admin')),
    created_at_ms BIGINT NOT NULL,
    revoked_at_ms BIGINT
);
CREATE UNIQUE INDEX tokens_in_use ON tokens (name) WHERE revoked_at_ms IS NULL;

-- One row: the coordinator that feeds the runs. Its writes name its term.
CREATE TABLE leader (
    term BIGINT NOT NULL,
    name TEXT NOT NULL,
    expires_at_ms BIGINT NOT NULL
);
INSERT INTO leader VALUES (0, '', 0);
