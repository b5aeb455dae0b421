
-- Stored lines with the messages blanked that have this key, and a payload that starts
-- with "opening".  NULL if that changes nothing.
CREATE FUNCTION outbox._erase_lines(lines text, key text, opening text) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'outbox_erase_lines';

-- In the log, it looks only at what comes after a position.
CREATE FUNCTION outbox._erase(key text, opening text, after bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
    FOR generation IN 0 .. 7 LOOP
        EXECUTE format('UPDATE %s SET lines = outbox._erase_lines(lines, $1, $2) '
                       'WHERE last_seq > $3 AND last_seq <= $4 '
                       'AND outbox._erase_lines(lines, $1, $2) IS NOT NULL',
                       outbox._segment_table(generation))
        USING key, opening, after, outbox._head();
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
