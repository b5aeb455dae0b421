
CREATE FUNCTION outbox._wrapper() RETURNS fdw_handler
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_wrapper';
CREATE FOREIGN DATA WRAPPER outbox_saga HANDLER outbox._wrapper;
CREATE SERVER outbox_saga FOREIGN DATA WRAPPER outbox_saga;

-- Every visible message, holes or not.  The JSON stays text, so that a query
-- parses only what it uses.
CREATE FOREIGN TABLE outbox._log (
    seq bigint,
    id uuid,
    source text,
    topic text,
    key text,
    payload text,
    attributes text,
    created_at timestamptz
) SERVER outbox_saga;

CREATE VIEW outbox.messages AS
SELECT seq, id, source, topic, key, payload::jsonb AS payload, attributes::jsonb AS attributes,
       created_at
FROM outbox._log;
COMMENT ON VIEW outbox.messages IS 'The retained log, oldest first.';
