
CREATE VIEW outbox.failures AS
SELECT s.name COLLATE "default" AS subscription, a.id, (outbox._parse(a.line)).topic,
       (outbox._parse(a.line)).key,
       -- A saga's command is for its participant alone.
       CASE WHEN a.line NOT LIKE 'A%' THEN (outbox._parse(a.line)).payload END AS payload,
       CASE WHEN h.due_at = 'infinity' THEN 'dead'
            WHEN h.attempts > 0 THEN 'retrying'
            ELSE 'waiting' END AS state,
       coalesce(h.attempts, 0) AS attempts,
       nullif(h.due_at, 'infinity') AS next_attempt_at, h.last_error, a.seq
FROM outbox.aside a
JOIN outbox.subscription s ON s.id = a.subscription
LEFT JOIN outbox.hold h ON (h.subscription, h.strand, h.seq) = (a.subscription, a.strand, a.seq)
WHERE s.address IS NULL OR EXISTS (SELECT FROM outbox.awaited w WHERE w.id = a.id);
COMMENT ON VIEW outbox.failures IS
    'Messages that are being retried, are dead, or wait behind such a one with the same key.';

CREATE VIEW outbox.status AS
SELECT s.name COLLATE "default" AS name, s.options ->> 'label' AS destination,
       CASE WHEN outbox._halt_state() = 2 THEN 'held'
            WHEN s.paused OR outbox._halt_state() = 1 THEN 'paused'
            WHEN o.error IS NOT NULL THEN 'unavailable'
            WHEN h.keys >= current_setting('outbox_saga.max_failing_keys')::int THEN 'overwhelmed'
            ELSE 'active' END AS state,
       b.seq,
       b.messages + (SELECT count(*) FROM outbox.aside a WHERE a.subscription = s.id) AS backlog,
       clock_timestamp() - least(b.oldest, (
           SELECT (outbox._parse(a.line)).created_at
           FROM (SELECT strand, seq FROM outbox.hold WHERE subscription = s.id
                 ORDER BY seq LIMIT 1) oldest
           JOIN outbox.aside a USING (strand, seq)
           WHERE a.subscription = s.id)) AS oldest_age,
       h.failing, h.dead,
       CASE WHEN b.messages > 0 THEN outbox._bytes_after(b.seq) ELSE 0 END AS retained_bytes,
       coalesce(o.error, (SELECT last_error FROM outbox.hold
                          WHERE subscription = s.id AND failed_at IS NOT NULL
                          ORDER BY failed_at DESC LIMIT 1)) AS last_error
FROM outbox.subscription s
CROSS JOIN outbox._backlog(s.id) b
CROSS JOIN LATERAL (
    SELECT count(*) AS keys,
           count(*) FILTER (WHERE attempts > 0 AND due_at < 'infinity') AS failing,
           count(*) FILTER (WHERE due_at = 'infinity') AS dead
    FROM outbox.hold WHERE subscription = s.id) h
LEFT JOIN outbox.outage o ON o.subscription = s.id;
COMMENT ON VIEW outbox.status IS 'How each subscription is doing.';
