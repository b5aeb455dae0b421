
-- As the enum Halt in halt.h.
CREATE FUNCTION outbox._halt_state() RETURNS int
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'outbox_halt_state';

CREATE FUNCTION outbox.pause_all() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO outbox.halt VALUES ('paused') ON CONFLICT DO NOTHING
$$;
COMMENT ON FUNCTION outbox.pause_all IS
    'Stops all delivery and all sagas in this database. Publishing goes on.';

CREATE FUNCTION outbox.resume_all() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM outbox.halt;
    UPDATE outbox.home SET database = d.oid, installation = i.id
    FROM pg_database d, outbox.installation i
    WHERE d.datname = current_database() AND (database, installation) <> (d.oid, i.id);
$$;
COMMENT ON FUNCTION outbox.resume_all IS
    'Undoes outbox.pause_all(), and lets a restored or cloned database take over. '
    'A subscription that was paused by name stays paused.';
