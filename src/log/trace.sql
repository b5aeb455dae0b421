
CREATE TYPE outbox.trace_entry AS (
    seq bigint,
    id uuid,
    source text,
    topic text,
    key text,
    payload jsonb,
    attributes jsonb,
    created_at timestamptz,
    caused_by uuid,
    depth int
);
COMMENT ON TYPE outbox.trace_entry IS
    'A message, the id of its cause, and how many of its causes this database has.';

CREATE FUNCTION outbox.trace(correlation_id text) RETURNS SETOF outbox.trace_entry
LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'outbox_trace_text';
COMMENT ON FUNCTION outbox.trace(text) IS
    'The retained messages of one conversation, each after its cause.';

CREATE FUNCTION outbox.trace(correlation_id uuid) RETURNS SETOF outbox.trace_entry
LANGUAGE c STABLE ROWS 10 AS 'MODULE_PATHNAME', 'outbox_trace_uuid';
COMMENT ON FUNCTION outbox.trace(uuid) IS
    'The retained messages of the conversation that a message began, each after its cause.';
