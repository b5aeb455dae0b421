
CREATE TYPE outbox.message AS (
    seq bigint,
    id uuid,
    source text,
    topic text,
    key text,
    payload jsonb,
    attributes jsonb,
    created_at timestamptz
);
COMMENT ON TYPE outbox.message IS 'A message; "seq" is its position in the log.';

-- Writers lock this type's pg_class entry while they commit.  Nothing else ever
-- locks it: not autovacuum, not pg_dump, not a query on pg_sequences.
CREATE TYPE outbox._commit_lock AS ();

CREATE SEQUENCE outbox.position;
SELECT pg_catalog.pg_extension_config_dump('outbox.position', '');

-- The ring.  A row covers the "count" positions that end at last_seq; without
-- "lines" they are void.
DO $$
DECLARE
    segment text;
BEGIN
    FOR n IN 0 .. 7 LOOP
        segment := 'outbox.log_' || n;
        EXECUTE pg_catalog.format($table$
            CREATE TABLE %s (
                last_seq bigint PRIMARY KEY,
                count bigint NOT NULL,
                committed_at timestamptz NOT NULL,
                lines text
            ) WITH (toast_tuple_target = 8160, vacuum_truncate = off,
                    autovacuum_vacuum_insert_threshold = -1,
                    autovacuum_analyze_threshold = 2000000000)$table$, segment);

        -- Only a message larger than a page is compressed, and its writer waits for that.
        IF (SELECT 'lz4' = ANY (enumvals) FROM pg_catalog.pg_settings
            WHERE name = 'default_toast_compression') THEN
            EXECUTE pg_catalog.format('ALTER TABLE %s ALTER lines SET COMPRESSION lz4', segment);
        ELSE
            EXECUTE pg_catalog.format('ALTER TABLE %s ALTER lines SET STORAGE EXTERNAL', segment);
        END IF;
        PERFORM pg_catalog.pg_extension_config_dump(segment::regclass, '');
    END LOOP;
END
$$;

-- Generation g of the log lives in the table log_(g mod 8).  Writers use the
-- generation after the last one listed here.
CREATE TABLE outbox.segment (
    generation bigint PRIMARY KEY,
    sealed_at timestamptz NOT NULL,
    last_seq bigint,  -- no position in it is higher; set once its last writer has gone
    retired boolean NOT NULL DEFAULT false,  -- positions up to last_seq are no longer read
    emptied boolean NOT NULL DEFAULT false
);
SELECT pg_catalog.pg_extension_config_dump('outbox.segment', '');

CREATE TRIGGER reconfigure AFTER INSERT ON outbox.segment
FOR EACH ROW EXECUTE FUNCTION outbox._reconfigure();
ALTER TABLE outbox.segment ENABLE ALWAYS TRIGGER reconfigure;

-- The log has no hole up to here.  It spares a new relay a long scan, so it is not dumped.
CREATE TABLE outbox.frontier (seq bigint PRIMARY KEY);

-- What the messages in a span of positions may have: see summary.c.  The filters depend on
-- the encoding and the byte order, so they are made anew rather than dumped.
CREATE TABLE outbox.summary (
    last_seq bigint PRIMARY KEY,
    after bigint NOT NULL,
    filter bytea NOT NULL
);
ALTER TABLE outbox.summary ALTER filter SET STORAGE PLAIN;

-- Messages that enter the log when they fall due.
CREATE TABLE outbox.delayed (
    id uuid PRIMARY KEY,
    due_at timestamptz NOT NULL,
    line text NOT NULL
);
CREATE INDEX delayed_due ON outbox.delayed (due_at, id);
SELECT pg_catalog.pg_extension_config_dump('outbox.delayed', '');
