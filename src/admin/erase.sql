
-- Stored lines with the messages blanked that have this key, and a payload that starts
-- with "opening".  NULL if that changes nothing.
CREATE FUNCTION outbox._erase_lines(lines text, key text, opening text) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'outbox_erase_lines';

-- In the log, it looks only at what comes after a position.
CREATE FUNCTION outbox._erase(key text, opening text, after bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    span record;
BEGIN
    PERFORM outbox._require(key, 'key');
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'cannot erase in a transaction that keeps its snapshot',
            DETAIL = 'It would miss the copies of messages that were made since.',
            HINT = 'Use the isolation level READ COMMITTED.';
    END IF;

    -- The relay skips the delayed messages that we hold, and must look again when we end.
    PERFORM outbox._wake(0, '-infinity');

    -- In the order in which messages move: from delayed to the log, and from there aside.
    UPDATE outbox.delayed SET line = outbox._erase_lines(line, key, opening)
    WHERE outbox._erase_lines(line, key, opening) IS NOT NULL;
    -- Segments have no statistics, and without them only a closed range gets an index scan.
    FOR span IN SELECT * FROM outbox._spans(key, after) LOOP
        FOR generation IN 0 .. 7 LOOP
            EXECUTE format('UPDATE %s SET lines = outbox._erase_lines(lines, $1, $2) '
                           'WHERE last_seq > $3 AND last_seq <= $4 '
                           'AND outbox._erase_lines(lines, $1, $2) IS NOT NULL',
                           outbox._segment_table(generation))
            USING key, opening, span.after, least(span.through, outbox._head());
        END LOOP;
    END LOOP;

    -- This also has the relay drop the messages that it has in memory.
    PERFORM outbox._take_subscription(name) FROM (SELECT name FROM outbox.subscription ORDER BY id) s;
    UPDATE outbox.hold h SET last_error = 'erased'
    FROM outbox.aside a
    WHERE (a.subscription, a.strand, a.seq) = (h.subscription, h.strand, h.seq)
      AND h.last_error IS NOT NULL AND outbox._erase_lines(a.line, key, opening) IS NOT NULL;
    UPDATE outbox.aside SET line = outbox._erase_lines(line, key, opening)
    WHERE outbox._erase_lines(line, key, opening) IS NOT NULL;
END
$$;

CREATE FUNCTION outbox.erase(key text) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._erase(key, '', 0)
$$;
COMMENT ON FUNCTION outbox.erase IS
    'Blanks the payload and attributes of every message with this key, wherever it is kept.';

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
    WHERE name = target.name COLLATE "C" AND key = target.key;
    UPDATE saga.event SET error = NULL, detail = NULL, result = NULL WHERE instance = erase.id;
    UPDATE saga.mail SET note = NULL, data = NULL WHERE instance = erase.id;
    DELETE FROM saga.lock_mark WHERE instance = erase.id;
END
$$;
COMMENT ON FUNCTION saga.erase IS
    'Blanks the data, results, errors, commands and announcements of a saga that has ended.';
