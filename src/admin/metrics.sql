
-- A subscription's counters as samples, each with the labels that it adds.
CREATE FUNCTION outbox._tally(subscription int, OUT metric text, OUT labels text, OUT value float8)
RETURNS SETOF record LANGUAGE c STRICT ROWS 23 AS 'MODULE_PATHNAME', 'outbox_tally';

-- One pass over the instances, which joins only the totals.
CREATE FUNCTION saga._census() RETURNS TABLE (name text, status text, instances numeric)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT d.name COLLATE "default", i.status, sum(i.instances)
    FROM (SELECT definition, status, count(*) AS instances FROM saga.instance GROUP BY 1, 2) i
    JOIN saga.definition d ON d.id = i.definition
    GROUP BY 1, 2
$$;

-- A label after the first.
CREATE FUNCTION outbox._label(name text, value text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ',' || name || '="'
           || replace(replace(replace(value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n') || '"'
$$;

-- States and statuses that nothing is in are given as 0, so that no series comes and goes.
CREATE FUNCTION outbox._samples() RETURNS TABLE (metric text, labels text, value float8)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'outbox_collected_timestamp_seconds', '', extract(epoch FROM clock_timestamp())::float8
    UNION ALL
    SELECT 'outbox_problems', outbox._label('severity', severity), count(problem)
    FROM unnest('{error,warning}'::text[]) severity
    LEFT JOIN outbox._examine_server() USING (severity)
    GROUP BY severity
    UNION ALL
    SELECT m.metric, label || m.labels, m.value
    FROM outbox.subscription s
    CROSS JOIN outbox._label('subscription', s.name COLLATE "default") label
    CROSS JOIN outbox._status(s.id) t
    CROSS JOIN LATERAL (
        VALUES ('outbox_backlog_messages', '', t.backlog::float8),
               ('outbox_oldest_age_seconds', '', greatest(extract(epoch FROM t.oldest_age), 0)),
               ('outbox_failing_messages', '', t.failing),
               ('outbox_dead_messages', '', t.dead),
               ('outbox_retained_bytes', '', t.retained_bytes)
        UNION ALL
        SELECT 'outbox_subscription_state', outbox._label('state', known), (known = t.state)::int
        FROM unnest('{active,paused,unavailable,overwhelmed,held}'::text[]) known
        UNION ALL
        SELECT * FROM outbox._tally(s.id)) m (metric, labels, value)
    UNION ALL
    SELECT 'outbox_sagas', outbox._label('saga', name) || outbox._label('status', status),
           coalesce(instances, 0)
    FROM (SELECT DISTINCT name COLLATE "default" AS name FROM saga.definition) d
    CROSS JOIN unnest('{queued,running,compensating,completed,compensated,stuck}'::text[]) status
    FULL JOIN saga._census() USING (name, status)
$$;

CREATE FUNCTION outbox.metrics() RETURNS text
LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 SET jit = off AS $$
    SELECT string_agg(format(E'# HELP %1$s %2$s\n# TYPE %1$s %3$s\n%4$s', family, help, type, lines),
                      '' ORDER BY family)
    FROM (VALUES
        ('outbox_collected_timestamp_seconds', 'gauge', 'When these metrics were read.'),
        ('outbox_problems', 'gauge', 'Findings of outbox.doctor() about the whole database.'),
        ('outbox_subscription_state', 'gauge', '1 for the state that a subscription is in.'),
        ('outbox_backlog_messages', 'gauge', 'Unsettled messages.'),
        ('outbox_oldest_age_seconds', 'gauge', 'Time since the oldest of them was committed.'),
        ('outbox_failing_messages', 'gauge', 'Messages that are being retried.'),
        ('outbox_dead_messages', 'gauge', 'Dead letters.'),
        ('outbox_retained_bytes', 'gauge', 'Size of the log that the backlog keeps.'),
        ('outbox_deliveries_total', 'counter', 'Attempts to deliver a message, by outcome.'),
        ('outbox_delivery_latency_seconds', 'histogram', 'Time from commit to delivery.'),
        ('outbox_sagas', 'gauge', 'Retained instances of a saga, by status.')
    ) f (family, type, help)
    JOIN (SELECT regexp_replace(metric, '_(bucket|sum|count)$', '') AS family,
                 string_agg(format(E'%s{%s%s} %s\n', metric, database, labels, value),
                            '' ORDER BY ordinality) AS lines
          FROM outbox._samples() WITH ORDINALITY,
               ltrim(outbox._label('database', current_database()), ',') database
          WHERE value IS NOT NULL GROUP BY 1) s USING (family)
$$;
COMMENT ON FUNCTION outbox.metrics IS 'This database''s metrics, in the text format of Prometheus.';
