
-- In the select list, a set-returning function is not run to its end first.
CREATE VIEW outbox.messages AS
SELECT (m).seq, (m).id, (m).source, (m).topic, (m).key, (m).payload::jsonb AS payload,
       (m).attributes::jsonb AS attributes, (m).created_at
FROM (SELECT outbox._scan(0) AS m) scan;
COMMENT ON VIEW outbox.messages IS 'The retained log, oldest first.';
