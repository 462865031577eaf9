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
    -- This round's Preflight as JSON, or the text `null`.
    preflight TEXT NOT NULL,
    idempotency_key TEXT UNIQUE,
    submitted_by TEXT NOT NULL,
    created_at_ms INTEGER NOT NULL,
    round_began_at_ms INTEGER NOT NULL,
    ended_at_ms INTEGER,
    -- The webhook has been told of the end of every round before this one.
    unannounced_round INTEGER NOT NULL DEFAULT 0,
    kind TEXT NOT NULL CHECK (kind IN ('full', 'filtered', 'regrade', 'confirmation')),
    -- The run that it regrades or confirms.
    parent_id INTEGER,
    git_commit TEXT NOT NULL,
    git_branch TEXT NOT NULL,
    baseline_id INTEGER,
    -- Empty without a gate, and until it has decided.
    gate_verdict TEXT NOT NULL,
    -- Comparison as JSON.
    gate_report TEXT,
    -- The next job to add to job_terms, or null when all are there.
    indexed_to INTEGER DEFAULT 0,
    -- Rises when results change after the run has ended.
    revision INTEGER NOT NULL DEFAULT 0,
    CHECK ((state = 'running') = (ended_at_ms IS NULL))
) STRICT;
CREATE INDEX runs_running ON runs (id) WHERE state = 'running';
CREATE INDEX runs_by_config ON runs (suite, name, id);
CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_unindexed ON runs (id) WHERE indexed_to IS NOT NULL AND kind <> 'confirmation';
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
    -- JSON: [passed, scored, number of cases].
    case_counts TEXT NOT NULL,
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
    -- JSON: [tool, is error, milliseconds] for each call.
    tools TEXT NOT NULL,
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

-- Rollups of the results. Keys are hashes, since texts of any length do not fit an index.
CREATE TABLE run_cases (
    run_id INTEGER NOT NULL,
    agent_index INTEGER NOT NULL,
    case_key INTEGER NOT NULL,
    case_id TEXT NOT NULL,
    first_job INTEGER NOT NULL,
    checks_hash TEXT NOT NULL,
    passed INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    errored INTEGER NOT NULL,
    server_errors INTEGER NOT NULL,
    PRIMARY KEY (run_id, agent_index, case_key)
) STRICT, WITHOUT ROWID;

-- By tool, tool sequence, extracted value, failure and error.
CREATE TABLE run_counts (
    run_id INTEGER NOT NULL,
    kind TEXT NOT NULL,
    label_key INTEGER NOT NULL,
    row_key INTEGER NOT NULL,
    agent_index INTEGER NOT NULL,
    label TEXT NOT NULL,
    detail TEXT NOT NULL,
    scenario TEXT NOT NULL,
    sequence TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    passed INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    call_errors INTEGER NOT NULL,
    call_ms REAL NOT NULL,
    example_job INTEGER NOT NULL,
    PRIMARY KEY (run_id, kind, label_key, row_key)
) STRICT, WITHOUT ROWID;

-- The runs that tags and branches were set to mean.
CREATE TABLE baselines (
    suite TEXT NOT NULL,
    name TEXT NOT NULL,
    reference TEXT NOT NULL,
    run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    accepted_by TEXT NOT NULL,
    accepted_at_ms INTEGER NOT NULL,
    PRIMARY KEY (suite, name, reference)
) STRICT, WITHOUT ROWID;

-- The search index: the words of each job, under an id made of its run and its number.
CREATE VIRTUAL TABLE job_terms USING fts5 (terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii);

-- The packs whose results a run has counted. A pack is counted once, and kept while any run names it.
CREATE TABLE packs (
    run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    pack TEXT NOT NULL,
    PRIMARY KEY (run_id, pack)
) STRICT;
CREATE INDEX packs_by_key ON packs (pack);

-- OAuth sign-ins to MCP servers.
CREATE TABLE logins (
    -- A hash of the server's URL.
    id TEXT PRIMARY KEY,
    encrypted TEXT NOT NULL,
    -- Until then, one process is using the refresh token.
    locked_until_ms INTEGER NOT NULL
) STRICT;

-- Each row is one version, and never changes. Of two writers of the next version, the key lets one win.
CREATE TABLE saved (
    kind TEXT NOT NULL CHECK (kind IN ('prompt', 'dataset', 'review')),
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    -- The service's message as JSON: without its bulk, for lists, and whole.
    head TEXT NOT NULL,
    body TEXT NOT NULL,
    saved_at_ms INTEGER NOT NULL,
    PRIMARY KEY (kind, name, version)
) STRICT;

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

-- For dashboards and people. docs/history.md describes them, and they stay as they are when tables change.
CREATE VIEW history_runs AS
SELECT id AS run_id, datetime(created_at_ms / 1000, 'unixepoch') AS started_at, suite, name AS config, config_hash,
    git_branch, git_commit, baseline_id AS baseline_run_id, nullif(gate_verdict, '') AS gate_verdict
FROM runs WHERE state = 'completed' AND kind = 'full';

CREATE VIEW history_tags AS
SELECT run_id, tag FROM run_tags JOIN history_runs USING (run_id);

CREATE VIEW history_agents AS
SELECT history_runs.*, agent, provider, model, planned, passed, failed, errored,
    (SELECT sum(CAST(value ->> 2 AS REAL) * CAST(value ->> 0 AS REAL) / CAST(value ->> 1 AS REAL))
        / sum(CAST(value ->> 2 AS REAL)) FROM json_each(case_counts)) AS pass_rate,
    CAST(passed + failed AS REAL) / nullif(planned, 0) AS coverage,
    score_sum / nullif(passed + failed, 0) AS mean_score,
    (SELECT min(ms) FROM (
        SELECT CAST(key AS INTEGER) AS ms, sum(CAST(value AS INTEGER)) OVER (ORDER BY CAST(key AS INTEGER)) AS seen
        FROM json_each(latencies)) AS ranked WHERE seen * 100 >= (passed + failed) * 50) AS latency_p50_ms,
    (SELECT min(ms) FROM (
        SELECT CAST(key AS INTEGER) AS ms, sum(CAST(value AS INTEGER)) OVER (ORDER BY CAST(key AS INTEGER)) AS seen
        FROM json_each(latencies)) AS ranked WHERE seen * 100 >= (passed + failed) * 95) AS latency_p95_ms,
    input_tokens, output_tokens, CASE WHEN unpriced_calls = 0 THEN cost_usd END AS cost_usd
FROM history_runs JOIN run_agents USING (run_id);

CREATE VIEW history_cases AS
SELECT history_runs.*, agent, case_id, cases.passed, cases.failed, cases.errored
FROM history_runs JOIN run_agents USING (run_id) JOIN run_cases AS cases USING (run_id, agent_index);

CREATE VIEW history_tools AS
SELECT history_runs.*, agent, label AS tool, jobs, counts.passed AS passed_jobs, calls, call_errors, call_ms
FROM history_runs JOIN run_agents USING (run_id) JOIN run_counts AS counts USING (run_id, agent_index)
WHERE kind = 'tool';

CREATE VIEW history_causes AS
SELECT history_runs.*, agent, kind, label AS cause, detail AS signature, scenario, jobs, example_job
FROM history_runs JOIN run_agents USING (run_id) JOIN run_counts USING (run_id, agent_index)
WHERE kind IN ('failure', 'error') AND jobs > 0;
