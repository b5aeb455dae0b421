
CREATE FUNCTION outbox._capture() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_capture_trigger';

CREATE FUNCTION outbox._capture_partition() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_capture_partition_trigger';

CREATE FUNCTION outbox.capture(source regclass, topic text DEFAULT NULL, key text[] DEFAULT NULL,
                               operations text[] DEFAULT '{insert,update,delete,truncate}',
                               columns text[] DEFAULT NULL, exclude text[] DEFAULT NULL,
                               condition text DEFAULT NULL,
                               big_numbers_as_text boolean DEFAULT false,
                               replicated boolean DEFAULT false,
                               split_key_changes boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_capture';
COMMENT ON FUNCTION outbox.capture IS
    'Publishes each change to a table as <topic>.insert, .update, .delete or .truncate.';

CREATE FUNCTION outbox.uncapture(source regclass)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_uncapture';
COMMENT ON FUNCTION outbox.uncapture IS 'Stops publishing a table that was captured or adopted.';

CREATE FUNCTION outbox._capture_ddl() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_capture_ddl';

-- Any of these ALTER commands can rename a table's column.
CREATE EVENT TRIGGER outbox_capture ON ddl_command_end
WHEN TAG IN ('ALTER TABLE', 'ALTER TYPE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW',
             'ALTER FOREIGN TABLE', 'CREATE TABLE', 'CREATE SCHEMA', 'CREATE TRIGGER')
EXECUTE FUNCTION outbox._capture_ddl();
ALTER EVENT TRIGGER outbox_capture ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER outbox_capture IS
    'Keeps captured and adopted tables in step with renamed columns and new partitions.';
