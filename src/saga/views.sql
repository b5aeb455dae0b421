
CREATE VIEW saga.definitions AS
SELECT d.name COLLATE "default" AS name, d.version, s.position, s.name AS step,
       CASE WHEN s.pivot THEN 'pivot'
            WHEN bool_or(s.pivot) OVER so_far THEN 'retriable'
            ELSE 'compensatable' END AS kind,
       s.parallel, described.action, s.action ->> 'role' AS action_role,
       described.compensation, s.compensation ->> 'role' AS compensation_role,
       s.timeout, s.retry, s.only_if, s.result, d.timeout AS saga_timeout, d.defined_at
FROM saga.definition d
JOIN saga.definition_step s ON s.definition = d.id
CROSS JOIN LATERAL (
    SELECT min(words) FILTER (WHERE n = 1) AS action, min(words) FILTER (WHERE n = 2) AS compensation
    FROM (VALUES (1, s.action), (2, s.compensation)) phases (n, a),
         LATERAL (SELECT CASE a ->> 'kind'
             WHEN 'call' THEN a ->> 'routine'
             WHEN 'command' THEN format('command %s.%s', a ->> 'participant', a ->> 'command')
             WHEN 'expect' THEN 'expect ' || (a ->> 'signal')
             WHEN 'sleep' THEN 'sleep ' || (a ->> 'duration') END) w (words)) described
WINDOW so_far AS (PARTITION BY d.id ORDER BY s.position);
COMMENT ON VIEW saga.definitions IS 'Every step of every version of every saga.';

-- The key is taken from the table that has an index on it.
CREATE VIEW saga.instances AS
SELECT i.id, d.name COLLATE "default" AS name, d.version, k.key, i.status, s.name AS step, i.data,
       coalesce(i.error, i.cause) AS error, i.started_at, i.updated_at
FROM saga.instance i
JOIN saga.definition d ON d.id = i.definition
LEFT JOIN saga.instance_key k ON k.key = i.key AND k.name = d.name AND k.instance = i.id
LEFT JOIN saga.definition_step s ON s.definition = i.definition AND s.position = i.position;
COMMENT ON VIEW saga.instances IS 'Every saga that was started, and where it stands.';

CREATE VIEW saga.history AS
SELECT e.instance, d.name COLLATE "default" AS name, e.number, s.name AS step, e.phase, e.attempt,
       e.outcome, e.error, e.detail, e.sqlstate, e.result, e.actor, e.started_at, e.finished_at
FROM (SELECT instance, number, position, phase, attempt, outcome, error, detail, sqlstate, result,
             actor, started_at, finished_at
      FROM saga.event
      UNION ALL
      SELECT instance, NULL, NULL, NULL, NULL, 'pending', NULL,
             CASE kind WHEN 'r' THEN 'a reply' WHEN 'c' THEN concat_ws(': ', 'cancel', note)
                       ELSE format('signal "%s"', subject) END COLLATE "default",
             NULL, data, actor, posted_at, NULL
      FROM saga.mail WHERE kind <> 'f') e
JOIN saga.instance i ON i.id = e.instance
JOIN saga.definition d ON d.id = i.definition
LEFT JOIN saga.definition_step s ON s.definition = i.definition AND s.position = e.position;
COMMENT ON VIEW saga.history IS
    'All that has happened to every saga; "number" gives the order, and is NULL for what is pending.';

CREATE VIEW saga.locks AS
SELECT l.name COLLATE "default" AS lock, NOT l.waiting AS held,
       row_number() OVER (PARTITION BY l.name COLLATE "default" ORDER BY l.waiting, l.place) AS position,
       l.instance, i.name, i.key, i.status, l.since
FROM saga.lock_line l
JOIN saga.instances i ON i.id = l.instance;
COMMENT ON VIEW saga.locks IS 'Which saga holds each semantic lock, and which wait for it, in order.';
