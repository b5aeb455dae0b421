
-- A subscription's cursor, and what the log still owes it.
CREATE FUNCTION outbox._backlog(subscription int, OUT seq bigint, OUT messages bigint,
                                OUT oldest timestamptz)
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_backlog';

-- Whether the log still owes a subscription the message at a position; NULL if it is not for it.
CREATE FUNCTION outbox._is_owed(subscription int, seq bigint) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_is_owed';

-- The size of the segments that hold positions after this one.
CREATE FUNCTION outbox._bytes_after(seq bigint) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(sum(pg_total_relation_size(outbox._segment_table(generation))), 0)
    FROM (SELECT generation FROM outbox.segment WHERE NOT retired AND (last_seq <= seq) IS NOT TRUE
          UNION ALL
          SELECT coalesce(max(generation) + 1, 0) FROM outbox.segment) live
$$;

-- An error may quote a payload.  A role that may not read those gets only its code.
CREATE FUNCTION outbox._error_for_caller(error text) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN has_table_privilege(outbox._caller(), 'outbox.failures', 'SELECT') THEN error
                ELSE concat(substring(error FROM E'^status \\d{3}|SQLSTATE \\w{5}(?=\\)$)') || ' ',
                            '(the text needs SELECT on outbox.failures)') END
$$;

-- The row of outbox.status.  A view's reader needs EXECUTE on every function in it, so it has one.
-- Where one subscription has most of the failures, the planner would read them for all others.
CREATE FUNCTION outbox._do_status(wanted int)
RETURNS TABLE (state text, seq bigint, backlog bigint, oldest_age interval, failing bigint,
               dead bigint, retained_bytes bigint, last_error text)
LANGUAGE plpgsql STABLE ROWS 1 SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT CASE WHEN outbox._halt_state() = 2 THEN 'held'
                WHEN s.paused OR outbox._halt_state() = 1 THEN 'paused'
                WHEN o.error IS NOT NULL THEN 'unavailable'
                WHEN h.keys >= current_setting('outbox_saga.max_failing_keys')::int THEN 'overwhelmed'
                ELSE 'active' END AS state,
           b.seq,
           b.messages + (SELECT count(*) FROM outbox.aside a WHERE a.subscription = s.id) AS backlog,
           clock_timestamp() - least(b.oldest, (
               SELECT a.committed_at
               FROM (SELECT strand, seq FROM outbox.hold WHERE subscription = s.id
                     ORDER BY seq LIMIT 1) oldest
               JOIN outbox.aside a USING (strand, seq)
               WHERE a.subscription = s.id)) AS oldest_age,
           h.failing, h.dead,
           CASE WHEN b.messages > 0 THEN outbox._bytes_after(b.seq) ELSE 0 END AS retained_bytes,
           outbox._error_for_caller(coalesce(o.error, (
               SELECT last_error FROM outbox.hold WHERE subscription = s.id AND failed_at IS NOT NULL
               ORDER BY failed_at DESC LIMIT 1))) AS last_error
    FROM outbox.subscription s
    CROSS JOIN outbox._backlog(s.id) b
    CROSS JOIN LATERAL (
        SELECT count(*) AS keys,
               count(*) FILTER (WHERE attempts > 0 AND due_at < 'infinity') AS failing,
               count(*) FILTER (WHERE due_at = 'infinity') AS dead
        FROM outbox.hold WHERE subscription = s.id) h
    LEFT JOIN outbox.outage o ON o.subscription = s.id
    WHERE s.id = wanted;
END
$$;

CREATE FUNCTION outbox._status(wanted int)
RETURNS TABLE (state text, seq bigint, backlog bigint, oldest_age interval, failing bigint,
               dead bigint, retained_bytes bigint, last_error text)
LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'outbox_on_behalf';

CREATE FUNCTION outbox.wait(name text, timeout anycompatible DEFAULT '30 s'::interval)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_wait';
COMMENT ON FUNCTION outbox.wait IS
    'Blocks until a subscription has settled all that is committed so far. False at the timeout.';

CREATE FUNCTION outbox._do_deliveries(id uuid)
RETURNS TABLE (subscription text, state text, attempts bigint, next_attempt_at timestamptz,
               last_error text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    wanted uuid := id;
    at bigint := outbox._find(id);
BEGIN
    PERFORM outbox._require(wanted, 'id');
    IF at IS NULL AND NOT EXISTS (SELECT FROM outbox.aside a WHERE a.id = wanted) THEN
        RAISE undefined_object USING
            MESSAGE = format('message %s is not in the log', wanted),
            HINT = 'It may be uncommitted, not yet due, or settled and past retention.';
    END IF;
    RETURN QUERY
    SELECT s.name::text COLLATE "default",
           coalesce(f.state, CASE WHEN owed THEN 'pending' ELSE 'settled' END),
           f.attempts, f.next_attempt_at, outbox._error_for_caller(f.last_error)
    FROM outbox.subscription s
    CROSS JOIN outbox._is_owed(s.id, at) owed
    LEFT JOIN outbox.failures f ON f.subscription = s.name AND f.id = wanted
    WHERE owed IS NOT NULL OR f.id IS NOT NULL
    ORDER BY 1;
END
$$;

CREATE FUNCTION outbox.deliveries(id uuid)
RETURNS TABLE (subscription text, state text, attempts bigint, next_attempt_at timestamptz,
               last_error text)
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf';
COMMENT ON FUNCTION outbox.deliveries IS 'Where one message stands with each subscription.';
