
-- Remove some of the sagas that ended longer ago than the retention.  False if there were none.
CREATE FUNCTION saga._expire() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    horizon timestamptz := now() - current_setting('outbox_saga.saga_retention')::interval;
    old record;
BEGIN
    FOR old IN SELECT e.ended_at, i.id, d.name, i.key, i.locks IS NOT NULL AS had_locks
               FROM saga.ended e
               JOIN saga.instance i ON i.id = e.instance
               JOIN saga.definition d ON d.id = i.definition
               WHERE e.ended_at < horizon
               ORDER BY e.ended_at LIMIT 100 FOR UPDATE OF i SKIP LOCKED
    LOOP
        DELETE FROM saga.instance_key WHERE name = old.name AND key = old.key;
        IF old.had_locks THEN
            DELETE FROM saga.lock_mark WHERE instance = old.id;
        END IF;
        DELETE FROM saga.mail WHERE instance = old.id;
        DELETE FROM saga.event WHERE instance = old.id;
        DELETE FROM saga.instance WHERE id = old.id;
        DELETE FROM saga.ended WHERE (ended_at, instance) = (old.ended_at, old.id);
    END LOOP;
    RETURN FOUND;
END
$$;
