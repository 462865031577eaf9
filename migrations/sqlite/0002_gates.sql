-- The gated runs of one folder share it, and pool their stuck cases.
ALTER TABLE runs ADD COLUMN batch_key TEXT NOT NULL DEFAULT '';
CREATE INDEX runs_by_batch ON runs (batch_key) WHERE batch_key <> '';
-- What this round's gate adds to that pool as JSON, or the text `null`.
ALTER TABLE runs ADD COLUMN pool_entry TEXT NOT NULL DEFAULT 'null';

-- For a run without a gate: how it stands against the last good run of its eval. Null until that is worked out.
ALTER TABLE runs ADD COLUMN history_verdict TEXT;
ALTER TABLE runs ADD COLUMN history_run_id INTEGER;

ALTER TABLE run_agents ADD COLUMN must_pass_failed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE run_agents ADD COLUMN must_pass_errored INTEGER NOT NULL DEFAULT 0;
-- The models that answered, one to a line.
ALTER TABLE run_agents ADD COLUMN answered_by TEXT NOT NULL DEFAULT '';
