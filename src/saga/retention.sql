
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
        DELETE FROM saga.instance_key WHERE name = old.name AND key = old.key COLLATE "C";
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

CREATE FUNCTION saga.erase(id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target saga.instances;
    after bigint;
BEGIN
    PERFORM outbox._require(id, 'id');
    SELECT * INTO target FROM saga.instances i WHERE i.id = erase.id;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('saga instance %s does not exist', id),
            HINT = 'The view saga.instances lists those that retention has not removed.';
    ELSIF target.status NOT IN ('completed', 'compensated') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot erase saga instance %s, which is %s', id, target.status),
            DETAIL = 'Its steps and compensations need its data.',
            HINT = 'Bring it to an end first, with saga.cancel(), saga.retry() or saga.resolve().';
    END IF;

    -- The hour is for a clock that has been set back.
    after := outbox._position_before(target.started_at - interval '1 hour');
    -- A retired segment is no longer read, but keeps its content until it is emptied.
    IF EXISTS (SELECT FROM outbox.segment s WHERE s.retired AND s.last_seq >= after) THEN
        after := 0;
    END IF;

    -- Commands have the id as their key.  Announcements may share theirs with other messages.
    PERFORM outbox._erase(id::text, '', after);
    IF target.key IS NOT NULL THEN
        PERFORM outbox._erase(target.key, format('{"id":"%s","name":', id), after);
    END IF;

    UPDATE saga.instance i
    SET erased = true, data = '{}', cause = NULL, error = NULL, attributes = NULL, locks = NULL
    WHERE i.id = erase.id;
    UPDATE saga.instance_key SET data = NULL
    WHERE name = target.name COLLATE "C" AND key = target.key COLLATE "C";
    UPDATE saga.event SET error = NULL, detail = NULL, result = NULL WHERE instance = erase.id;
    UPDATE saga.mail SET note = NULL, data = NULL WHERE instance = erase.id;
    DELETE FROM saga.lock_mark WHERE instance = erase.id;
END
$$;
COMMENT ON FUNCTION saga.erase IS
    'Blanks the data, results, errors, commands and announcements of a saga that has ended.';
