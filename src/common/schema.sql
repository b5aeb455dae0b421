\echo Use "CREATE EXTENSION outbox_saga" to load this file. \quit

-- Names that start with an underscore, and all tables, are internal.

CREATE SCHEMA outbox;
COMMENT ON SCHEMA outbox IS 'Publish messages in a transaction, and have them delivered.';

CREATE TYPE outbox.backoff AS (first interval, max interval, give_up_after interval);
COMMENT ON TYPE outbox.backoff IS 'A retry schedule; made by outbox.backoff().';
