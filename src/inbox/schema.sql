
CREATE SCHEMA inbox;
COMMENT ON SCHEMA inbox IS 'Take in events from other services, each of them once.';

-- What has been received.  A row is inserted once and deleted once, and a
-- duplicate writes nothing.  The id leads, so that ids which grow with time
-- fill the index from one end.
CREATE TABLE inbox.seen (
    id uuid,
    scope uuid,  -- stands for an event's source, or a consumer's name
    seen_at timestamptz NOT NULL,
    PRIMARY KEY (id, scope)
);
CREATE INDEX seen_age ON inbox.seen (seen_at);
SELECT pg_catalog.pg_extension_config_dump('inbox.seen', '');
