
CREATE FUNCTION outbox.read(after bigint, max bigint DEFAULT 100, topics text DEFAULT '*')
RETURNS SETOF outbox.message
LANGUAGE c STABLE ROWS 100 AS 'MODULE_PATHNAME', 'outbox_read';
COMMENT ON FUNCTION outbox.read IS
    'The next messages after a position, for a cursor that the caller keeps. 0 is the oldest retained.';

CREATE FUNCTION outbox.pending() RETURNS SETOF outbox.message
LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'outbox_pending';
COMMENT ON FUNCTION outbox.pending IS 'What this transaction has published so far.';

-- The message in a stored line.
CREATE FUNCTION outbox._parse(line text) RETURNS outbox.message
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'outbox_parse';

-- The highest committed position.
CREATE FUNCTION outbox._head() RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_head';

-- The highest position that any transaction has drawn.
CREATE FUNCTION outbox._last_drawn() RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_last_drawn';

-- The position after which the retained messages were committed at "since" or later.
CREATE FUNCTION outbox._position_before(since timestamptz) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_position_before';

CREATE FUNCTION outbox._check_topics(topics text) RETURNS void
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'outbox_check_topics';

-- The position of a retained message, or NULL.
CREATE FUNCTION outbox._find(id uuid) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_find';
