
-- A trigger for the tables that processes keep in memory.
CREATE FUNCTION outbox._reconfigure() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_reconfigure';

-- When this transaction ends, tells a role's executors (0: the relay) of work filed under "due".
CREATE FUNCTION outbox._wake(role oid, due timestamptz) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_wake';

-- Why this database's workers hold still.  Not dumped: a restore makes a copy, whatever was here.
CREATE TABLE outbox.halt (reason text PRIMARY KEY CHECK (reason IN ('paused', 'copy')));

CREATE TRIGGER reconfigure AFTER INSERT OR DELETE ON outbox.halt
FOR EACH ROW EXECUTE FUNCTION outbox._reconfigure();
ALTER TABLE outbox.halt ENABLE ALWAYS TRIGGER reconfigure;

-- Tells one CREATE EXTENSION from another, where two clusters have given out the same OIDs.
CREATE TABLE outbox.installation (id uuid PRIMARY KEY);
INSERT INTO outbox.installation VALUES (pg_catalog.gen_random_uuid());

-- Where the extension was put to use.  Anywhere else, it is a copy.
CREATE TABLE outbox.home (database oid NOT NULL, installation uuid NOT NULL);
CREATE INDEX home_database ON outbox.home (database);
ALTER TABLE outbox.home REPLICA IDENTITY FULL;
SELECT pg_catalog.pg_extension_config_dump('outbox.home', '');
CREATE TRIGGER reconfigure AFTER INSERT OR UPDATE ON outbox.home
FOR EACH ROW EXECUTE FUNCTION outbox._reconfigure();
