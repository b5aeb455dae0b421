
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
SELECT s.name COLLATE "default" AS name, s.options ->> 'label' AS destination, t.*
FROM outbox.subscription s CROSS JOIN outbox._status(s.id) t;
COMMENT ON VIEW outbox.status IS 'How each subscription is doing.';
