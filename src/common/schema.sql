\echo Use "CREATE EXTENSION outbox_saga" to load this file. \quit

-- Names that start with an underscore, and all tables, are internal.

-- The server has set this already, which pgspot cannot know.
SET LOCAL search_path = pg_catalog, pg_temp;

-- The C code reads and writes the tables as heaps.
SET LOCAL default_table_access_method = heap;

CREATE SCHEMA outbox;
COMMENT ON SCHEMA outbox IS 'Publish messages in a transaction, and have them delivered.';

CREATE TYPE outbox.backoff AS (first interval, max interval, give_up_after interval);
COMMENT ON TYPE outbox.backoff IS 'A retry schedule; made by outbox.backoff().';
