-- What outbox.publish() takes, and what it refuses.
\set SHOW_CONTEXT never
\pset null (null)
SELECT outbox._head() AS start \gset

-- Runs a statement, and shows its error in full.
CREATE FUNCTION pg_temp.refusal(statement text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    EXECUTE 'SELECT ' || statement;
    RETURN NEXT 'accepted';
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    RETURN QUERY SELECT line FROM unnest(ARRAY[SQLSTATE || ' ' || SQLERRM, detail, hint]) line
                 WHERE line <> '';
END
$$;
\pset format unaligned
\pset tuples_only on

-- topics
SELECT pg_temp.refusal($$outbox.publish(NULL, '1')$$);
SELECT pg_temp.refusal($$outbox.publish('', '1')$$);
SELECT pg_temp.refusal($$outbox.publish('  ', '1')$$);
SELECT pg_temp.refusal($$outbox.publish(E'a\tb', '1')$$);
SELECT pg_temp.refusal($$outbox.publish(E'a\nb', '1')$$);
SELECT pg_temp.refusal($$outbox.publish(repeat('é', 128), '1')$$);

-- payloads
SELECT pg_temp.refusal($$outbox.publish('t', NULL)$$);
SELECT pg_temp.refusal($$outbox.publish('t', '')$$);
SELECT pg_temp.refusal($$outbox.publish('t', 'hello')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '{"a": 1} 2')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '"\u0000"'::json)$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1e999999')$$);
SELECT pg_temp.refusal($$outbox.publish('t', repeat('[', 1001) || repeat(']', 1001))$$);
SELECT pg_temp.refusal($$outbox.publish('t', repeat(repeat(' ', 1024), 128 * 1024) || '1')$$);
-- small as jsonb, and too large as text
SELECT pg_temp.refusal($$outbox.publish('t', '[' || repeat('1e131071,', 1100) || '1]')$$);

-- keys and times
SELECT pg_temp.refusal($$outbox.publish('t', '1', repeat('k', 8193))$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', deliver_at => 'infinity')$$);
SELECT pg_temp.refusal($$outbox.cancel(NULL)$$);

-- attributes
SELECT pg_temp.refusal($$outbox.publish('t', '1', attributes => '[]')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', attributes => '{"tenant_id": 1}')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', attributes => '{"": 1}')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', attributes => '{"Type": "x"}')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', attributes => '{"a": {}}')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', attributes => '{"a": 1, "A": 2}')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', 'k', jsonb_build_object('a', repeat('x', 16384)))$$);
SELECT split_part(line, ': "', 1)
FROM pg_temp.refusal($$set_config('outbox_saga.correlation_id', repeat('x', 1025), true)$$) line;

-- reading
SELECT pg_temp.refusal($$outbox.read(NULL)$$);
SELECT pg_temp.refusal($$outbox.read(-1)$$);
SELECT pg_temp.refusal($$outbox.read(0, 0)$$);
SELECT pg_temp.refusal($$outbox.read(0, NULL)$$);
SELECT pg_temp.refusal($$outbox.read(0, 1, NULL)$$);
SELECT pg_temp.refusal($$outbox.read(0, 1, 'a,,b')$$);
SELECT pg_temp.refusal($$outbox.read(0, 1, repeat('a', 65537))$$);

BEGIN READ ONLY;
SELECT pg_temp.refusal($$outbox.publish('t', '1')$$);
SELECT pg_temp.refusal($$outbox.publish('t', '1', deliver_at => now() + '1 h')$$);
SELECT pg_temp.refusal($$outbox.cancel(gen_random_uuid())$$);
COMMIT;

-- None of that has left anything.
SELECT count(*) FROM outbox.read(:start);

-- Exactly at the limits
SELECT outbox.publish(repeat('t', 255), repeat('[', 1000) || repeat(']', 1000),
                      repeat('k', 8192)) AS id \gset
SELECT id = :'id', length(topic), length(key), length(payload::text) FROM outbox.read(:start);
SELECT outbox._head() AS start \gset

-- Each type of payload, and reading by topic and in pages
SELECT count(outbox.publish('order.literal', '{"b": 1,  "a": 2, "a": 3}')),
       count(outbox.publish('order.text', E'[1,\n\t2]'::text)),
       count(outbox.publish('user.varchar', '"x"'::varchar)),
       count(outbox.publish('user.json', json_build_object('n', 1.50))),
       count(outbox.publish('order.jsonb', 'null'::jsonb, key => ''));
SELECT seq - :start, topic, key, payload, attributes FROM outbox.read(:start);
SELECT topic FROM outbox.read(:start + 1, 2);
SELECT topic FROM outbox.read(:start, 2, ' *.json* , nothing');
SELECT topic FROM outbox.read(:start, topics => 'o*r.*t*,order');
SELECT count(*) FROM outbox.read(9223372036854775807);
SELECT outbox._head() AS start \gset

-- A commit that publishes leaves the session's sequences alone.
CREATE TEMP SEQUENCE mine START 4711;
SELECT nextval('mine'), outbox.publish('t', '1') IS NOT NULL;
SELECT lastval();
SELECT outbox._head() AS start \gset

-- Exactly the surviving messages
CREATE TEMP TABLE orders (topic text);
CREATE FUNCTION pg_temp.announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM outbox.publish(NEW.topic, '1');
    IF NEW.topic LIKE '%fails' THEN
        RAISE 'too late';
    END IF;
    RETURN NULL;
END
$$;
CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON orders INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION pg_temp.announce();

BEGIN;
INSERT INTO orders VALUES ('deferred trigger');
SELECT FROM outbox.publish('before savepoint', '1');
SAVEPOINT s;
INSERT INTO orders VALUES ('undone trigger');
SELECT FROM outbox.publish('undone savepoint', '1');
ROLLBACK TO s;
SELECT FROM outbox.publish('open savepoint', '1');
DECLARE held CURSOR WITH HOLD FOR SELECT outbox.publish('held cursor', '1');
COMMIT;
CLOSE held;

BEGIN;
SELECT FROM outbox.publish('commit fails', '1');
INSERT INTO orders VALUES ('trigger fails');
COMMIT;

DO $$
BEGIN
    BEGIN
        PERFORM outbox.publish('undone block', '1');
        RAISE 'oops';
    EXCEPTION WHEN OTHERS THEN
        PERFORM outbox.publish('exception handler', '1');
    END;
    COMMIT;
    PERFORM outbox.publish('undone in procedure', '1');
    ROLLBACK;
    PERFORM outbox.publish('committed in procedure', '1');
    COMMIT AND CHAIN;
    PERFORM outbox.publish('procedure fails', '1');
    RAISE 'oops';
END
$$;
SELECT seq - :start, topic FROM outbox.read(:start);

-- A scan of the view may be left unfinished, or outlive its savepoint or its transaction.
BEGIN;
SAVEPOINT s;
DECLARE scan CURSOR WITH HOLD FOR SELECT topic FROM outbox.messages WHERE seq > :start;
FETCH scan;
RELEASE s;
SAVEPOINT s;
FETCH scan;
ROLLBACK TO s;
SELECT count(*) FROM generate_series(1, 3) n, LATERAL (SELECT n FROM outbox.messages LIMIT 1) m;
COMMIT;
FETCH scan;
CLOSE scan;
