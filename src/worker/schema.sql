
-- A statement trigger for the tables that the relay keeps in memory.
CREATE FUNCTION outbox._reconfigure() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_reconfigure';

-- When this transaction ends, tells a role's executors (0: the relay) of work filed under "due".
CREATE FUNCTION outbox._wake(role oid, due timestamptz) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_wake';

-- Why this database's workers hold still.  Not dumped: a restore makes a copy, whatever was here.
CREATE TABLE outbox.halt (reason text PRIMARY KEY CHECK (reason IN ('paused', 'copy')));

CREATE FUNCTION outbox._halt_changed() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_halt_changed';
CREATE TRIGGER halt_changed AFTER INSERT OR DELETE ON outbox.halt
FOR EACH STATEMENT EXECUTE FUNCTION outbox._halt_changed();
ALTER TABLE outbox.halt ENABLE ALWAYS TRIGGER halt_changed;
