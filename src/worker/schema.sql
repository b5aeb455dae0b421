
-- A statement trigger for the tables that the relay keeps in memory.
CREATE FUNCTION outbox._reconfigure() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_reconfigure';

-- When this transaction ends, tells a role's executors (0: the relay) of work filed under "due".
CREATE FUNCTION outbox._wake(role oid, due timestamptz) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_wake';
