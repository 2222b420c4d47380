-- Format 1. DBOS keeps the queue in its own schema; this is what the workers share beside it.
CREATE SCHEMA agent_turn;

CREATE TABLE agent_turn.format AS SELECT 1 AS version;

CREATE TABLE agent_turn.workers (
    name text PRIMARY KEY,
    queue text NOT NULL,
    alive_until timestamptz NOT NULL
);

CREATE TABLE agent_turn.runs (
    id text PRIMARY KEY,
    fingerprint text NOT NULL,
    traceparent text NOT NULL,
    attempt integer NOT NULL DEFAULT 1, -- Grows when the run is stopped, which ends its units.
    concurrency bigint,
    rpm bigint,
    tpm bigint,
    max_requests bigint,
    max_cost float8,
    paused_until timestamptz NOT NULL DEFAULT now(),
    spent float8 NOT NULL DEFAULT 0, -- With the reservation of every request that was not settled.
    requests bigint NOT NULL DEFAULT 0,
    input_tokens bigint NOT NULL DEFAULT 0,
    output_tokens bigint NOT NULL DEFAULT 0,
    cached_tokens bigint NOT NULL DEFAULT 0,
    reasoning_tokens bigint NOT NULL DEFAULT 0,
    cost float8 DEFAULT 0 -- NULL once a price was unknown.
);

-- Requests that are in flight, or were sent in the last minute.
CREATE TABLE agent_turn.requests (
    id bigserial PRIMARY KEY,
    run text NOT NULL REFERENCES agent_turn.runs ON DELETE CASCADE,
    worker text, -- NULL once it has ended, or its worker has died.
    sent timestamptz NOT NULL,
    tokens bigint NOT NULL,
    reserved float8 NOT NULL
);
CREATE INDEX ON agent_turn.requests (run, sent);
CREATE INDEX ON agent_turn.requests (run) WHERE worker IS NOT NULL;

CREATE TABLE agent_turn.replies (
    run text REFERENCES agent_turn.runs ON DELETE CASCADE,
    key bytea,
    reply text NOT NULL,
    PRIMARY KEY (run, key)
);

-- The id of the admitted request, 'wait', 'stopped', or the name of a limit that it can never fit.
CREATE FUNCTION agent_turn.admit(run_id text, try integer, who text, size bigint, price float8)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    r agent_turn.runs;
    flying bigint;
    minute record;
    admitted bigint;
BEGIN
    SELECT * INTO r FROM agent_turn.runs WHERE id = run_id AND attempt = try FOR NO KEY UPDATE;
    IF NOT FOUND THEN RETURN 'stopped'; END IF;
    SELECT count(*) INTO flying FROM agent_turn.requests WHERE run = run_id AND worker IS NOT NULL;
    SELECT count(*) AS requests, coalesce(sum(tokens), 0) AS tokens INTO minute
        FROM agent_turn.requests
        WHERE coalesce(r.rpm, r.tpm) IS NOT NULL
            AND run = run_id AND sent > clock_timestamp() - interval '1 minute';
    -- A comparison with a limit that is NULL is never true.
    IF r.requests >= r.max_requests OR r.spent + price > r.max_cost THEN
        -- Those in flight may give back some of their reservations, and are paid for already.
        RETURN CASE WHEN flying > 0 THEN 'wait'
            WHEN r.requests >= r.max_requests THEN 'max_requests' ELSE 'max_cost' END;
    END IF;
    IF size > r.tpm THEN RETURN 'tpm'; END IF;
    IF flying >= r.concurrency OR minute.requests >= r.rpm
        OR minute.tokens + size > r.tpm OR clock_timestamp() < r.paused_until
    THEN RETURN 'wait'; END IF;
    UPDATE agent_turn.runs SET requests = requests + 1, spent = spent + price WHERE id = run_id;
    INSERT INTO agent_turn.requests (run, worker, sent, tokens, reserved)
        VALUES (run_id, who, clock_timestamp(), size, price) RETURNING id INTO admitted;
    RETURN admitted;
END $$;
