
CREATE FUNCTION outbox._segment_table(generation bigint) RETURNS regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ('outbox.log_' || generation % 8)::regclass
$$;

-- Whether every snapshot in this database sees the work of a transaction that committed.
CREATE FUNCTION outbox._is_seen_by_all(xmin xid) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_is_seen_by_all';

-- Locks a table unless that means waiting.  Without "keep", it only finds out whether it could.
CREATE FUNCTION outbox._try_lock(rel regclass, mode text, keep boolean) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_try_lock';

-- When a segment's first or last row was committed; NULL if it is empty.
CREATE FUNCTION outbox._segment_time(generation bigint, last boolean) RETURNS timestamptz
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    committed timestamptz;
BEGIN
    EXECUTE format('SELECT committed_at FROM %s ORDER BY last_seq %s LIMIT 1',
                   outbox._segment_table(generation), CASE WHEN last THEN 'DESC' END)
    INTO committed;
    RETURN committed;
END
$$;

-- Takes a segment one step further round the ring, if one is ready, and says whether it did:
--
--   current -> sealed -> closed -> retired -> emptied -> current
--
-- Each step needs a commit before the next, and none waits for a lock.  The one
-- step that others may object to is to retire; "may_retire" names a function
-- that gets the segment's last position, and answers for them.
--
-- NULL, in place of false, says that another transaction is in the way of a step.
CREATE FUNCTION outbox._turn_ring(retention interval, may_retire regproc) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s record;
    allowed boolean;
    current bigint;
    held_up boolean;
BEGIN
    IF NOT outbox._try_lock('outbox.segment', 'ShareRowExclusiveLock', true) THEN
        RETURN NULL;
    END IF;

    -- TRUNCATE ignores snapshots, so all of them must know that the segment is retired.
    SELECT xmin, generation INTO s FROM outbox.segment
    WHERE retired AND NOT emptied ORDER BY generation LIMIT 1;
    held_up := FOUND;
    IF FOUND AND outbox._is_seen_by_all(s.xmin) THEN
        IF outbox._try_lock(outbox._segment_table(s.generation), 'AccessExclusiveLock', true) THEN
            EXECUTE format('TRUNCATE %s', outbox._segment_table(s.generation));
            UPDATE outbox.segment SET emptied = true WHERE generation = s.generation;
            DELETE FROM outbox.segment WHERE generation < s.generation;
            RETURN true;
        END IF;
    END IF;

    SELECT generation, last_seq INTO s FROM outbox.segment
    WHERE NOT retired ORDER BY generation LIMIT 1;
    IF s.last_seq IS NOT NULL
       AND (outbox._segment_time(s.generation, true) > clock_timestamp() - retention) IS NOT TRUE
    THEN
        EXECUTE format('SELECT %s($1)', may_retire) USING s.last_seq INTO allowed;
        IF allowed THEN
            UPDATE outbox.segment SET retired = true WHERE generation = s.generation;
            RETURN true;
        END IF;
    END IF;

    -- ring.c says why the last position is known once no writer holds the table.
    SELECT generation INTO s FROM outbox.segment WHERE last_seq IS NULL;
    IF FOUND THEN
        IF NOT outbox._try_lock(outbox._segment_table(s.generation), 'ShareLock', false) THEN
            RETURN NULL;
        END IF;
        UPDATE outbox.segment SET last_seq = outbox._closing_position(s.generation)
        WHERE generation = s.generation;
        RETURN true;
    END IF;

    -- With no table free, the current one grows.
    current := (SELECT coalesce(max(generation) + 1, 0) FROM outbox.segment);
    IF (SELECT count(*) FROM outbox.segment WHERE NOT emptied) < 7
       AND outbox._segment_time(current, false) <= clock_timestamp() - retention / 4
    THEN
        INSERT INTO outbox.segment (generation, sealed_at) VALUES (current, clock_timestamp());
        RETURN true;
    END IF;
    RETURN CASE WHEN NOT held_up THEN false END;
END
$$;

-- The highest position in a segment that has no writer left, or in those before it.
CREATE FUNCTION outbox._closing_position(generation bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    highest bigint;
BEGIN
    EXECUTE format('SELECT max(last_seq) FROM %s', outbox._segment_table(generation)) INTO highest;
    RETURN greatest(highest, (SELECT max(last_seq) FROM outbox.segment), 0);
END
$$;
