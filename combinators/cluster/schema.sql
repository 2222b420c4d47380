-- Format 1. DBOS keeps the queue in its own schema; this is what the workers share beside it.
CREATE SCHEMA agent_turn;

CREATE TABLE agent_turn.format AS SELECT 1 AS version;

CREATE TABLE agent_turn.workers (
    name text PRIMARY KEY,
    queue text, -- NULL while it starts.
    alive_until timestamptz NOT NULL
);

CREATE TABLE agent_turn.runs (
    id text PRIMARY KEY,
    fingerprint text NOT NULL,
    traceparent text NOT NULL,
    attempt integer NOT NULL DEFAULT 1, -- Grows when the run is stopped, which ends its units.
    coordinator text NOT NULL, -- The last to attach. No other admits requests or stops the run.
    alive_until timestamptz NOT NULL, -- Of its coordinator.
    counts_cost boolean NOT NULL, -- What the coordinator's limits need in each claim.
    counts_tokens boolean NOT NULL,
    spent float8 NOT NULL DEFAULT 0, -- With the reservation of every request that was not settled.
    requests bigint NOT NULL DEFAULT 0,
    input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0,
    cached_tokens bigint NOT NULL DEFAULT 0,
    reasoning_tokens bigint NOT NULL DEFAULT 0,
    cost float8 DEFAULT 0 -- NULL once a price was unknown.
);

-- A worker asks, the coordinator answers, the worker settles, and the coordinator deletes the row.
CREATE TABLE agent_turn.requests (
    id text PRIMARY KEY,
    run text NOT NULL REFERENCES agent_turn.runs ON DELETE CASCADE,
    worker text, -- NULL once it has ended.
    asked timestamptz NOT NULL DEFAULT now(),
    model text NOT NULL,
    tokens bigint NOT NULL, -- These two are a claim, and at the end what was used.
    cost float8 NOT NULL,
    reserved float8 NOT NULL DEFAULT 0,
    answer text, -- 'admitted', or a Failure.
    pause float8 NOT NULL DEFAULT 0 -- Seconds, after a 429.
);
CREATE INDEX ON agent_turn.requests (run);

CREATE TABLE agent_turn.replies (
    run text REFERENCES agent_turn.runs ON DELETE CASCADE,
    key bytea,
    reply text NOT NULL,
    PRIMARY KEY (run, key)
);
