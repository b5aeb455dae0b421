-- The course of a saga, step by step, with saga.run() and no worker.
BEGIN;
SELECT no_plan();

CREATE TABLE effects (n serial, instance uuid, what text);

-- Notes that it ran, then executes what the data holds under "step" or "undo step".
CREATE FUNCTION act(data jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    here record := saga.current();
    what text := CASE here.phase WHEN 'action' THEN '' ELSE 'undo ' END || here.step;
    result jsonb;
BEGIN
    INSERT INTO effects (instance, what) VALUES (here.instance, what);
    IF data ->> what ^@ 'SELECT' THEN
        EXECUTE data ->> what INTO result;
    ELSIF data ? what THEN
        EXECUTE format('DO %L', 'BEGIN ' || (data ->> what) || '; END');
    END IF;
    RETURN result;
END
$$;
CREATE FUNCTION act() RETURNS saga.action RETURN saga.call('act');

-- The status, and the effects that remain.
CREATE FUNCTION story(id uuid) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    status text := saga.run(id);
BEGIN
    RETURN status || ':' || coalesce((SELECT string_agg(' ' || what, ',' ORDER BY n)
                                      FROM effects WHERE instance = id), '');
END
$$;
CREATE FUNCTION story(name text, data jsonb) RETURNS text RETURN story(saga.start(name, data));
CREATE VIEW latest AS SELECT * FROM saga.instances ORDER BY started_at DESC LIMIT 1;

SELECT saga.define('s', ARRAY[
    saga.step('a', act(), act(), retry => outbox.backoff(give_up_after => '0')),
    saga.step('b', act(), result => 'b_result'),
    saga.step('c', act(), act()),
    saga.step('d', act(), pivot => true),
    saga.step('e', act())]);

SELECT is(story('s', '{}'), 'completed: a, b, c, d, e', 'steps run in order');
SELECT is(story('s', '{"a": "RAISE ''no''"}'), 'compensated:', 'a refused step leaves nothing');
SELECT is(story('s', '{"d": "RAISE ''declined''"}'), 'compensated: a, b, c, undo c, undo a',
          'a refused pivot is compensated in reverse');
SELECT is((SELECT error FROM latest), 'declined', 'the instance says why');
SELECT results_eq(
    $$SELECT step, phase, outcome FROM saga.history WHERE instance = (SELECT id FROM latest)
      AND number > 3 ORDER BY number$$,
    $$VALUES ('d', 'action', 'refused'), ('c', 'compensation', 'succeeded'),
             ('a', 'compensation', 'succeeded')$$, 'the history tells the story');
SELECT is((SELECT payload FROM outbox.pending() WHERE payload ->> 'error' = 'declined'
           AND topic = 'saga.s.compensated'),
          (SELECT jsonb_build_object('id', id, 'name', 's', 'key', NULL, 'status', status,
                                     'error', 'declined') FROM latest), 'its end is published');

SELECT is(story('s', '{"e": "IF (saga.current()).attempt < 3 THEN RAISE ''later''; END IF"}'),
          'running: a, b, c, d', 'a refusal after the pivot compensates nothing');
SELECT results_eq('SELECT step, error FROM latest', $$VALUES ('e', 'later')$$, 'it shows the failure');
SELECT is(story(id), 'running: a, b, c, d', 'each run is one more try') FROM latest;
SELECT is(story(id), 'completed: a, b, c, d, e', 'until it succeeds') FROM latest;
SELECT is((SELECT error FROM latest), NULL, 'a success clears the error');

SELECT is(story('s', jsonb_build_object('b', format('RAISE SQLSTATE %L', code))), expected, code)
FROM (VALUES ('{23514, 23505, 23P01, 23503, U0001, P0100}'::text[], 'compensated: a, undo a'),
             ('{22012, 23502, 40001, 42P01, P0002}', 'running: a')) kinds (codes, expected),
     unnest(codes) code;

SELECT is(story('s', '{"b": "RAISE ''no''", "undo a": "RAISE ''cannot undo''"}'), 'stuck: a',
          'a compensation that is given up leaves the saga stuck');
SELECT results_eq('SELECT step, error FROM latest', $$VALUES ('a', 'cannot undo')$$, 'with the reason');
SELECT is((SELECT count(*) FROM outbox.pending() WHERE topic = 'saga.s.stuck'), 1::bigint,
          'and that is published');

SELECT story('s', jsonb_build_object(
    'a', $$SELECT '{"x": 1}'::jsonb$$, 'b', $$SELECT '7'::jsonb$$, 'd', $$RAISE 'no'$$,
    'undo a', 'SELECT to_jsonb(c) - $$instance$$ FROM saga.current() c'));
SELECT is((SELECT data - '{a, b, d, undo a}'::text[] FROM latest),
          '{"x": 1, "b_result": 7, "name": "s", "key": null, "step": "a", "phase": "compensation",
            "attempt": 1, "failed_step": "d", "error": "no"}',
          'results are merged or named, and a compensation knows what failed');

SELECT saga.define('conditional', ARRAY[
    saga.step('own', NULL, act()),
    saga.step('big', act(), act(), only_if => '$.amount > 100'),
    saga.step('gift', act(), act(), only_if => '$.wrap'),
    saga.step('last', act())]);
SELECT is(story('conditional', '{"amount": 101, "wrap": false}'), 'completed: big, last', 'a predicate');
SELECT is(story('conditional', '{"wrap": "red", "last": "RAISE ''no''"}'),
          'compensated: gift, undo gift, undo own',
          'a skipped step is not compensated, and one without an action is');

CREATE PROCEDURE add_one(INOUT data jsonb) LANGUAGE plpgsql
AS $$BEGIN data := jsonb_build_object('n', (data ->> 'n')::int + 1); END$$;
CREATE PROCEDURE silent(jsonb) LANGUAGE sql AS '';
CREATE FUNCTION doubled(jsonb) RETURNS json RETURN json_build_object('n', ($1 ->> 'n')::int * 2);
SELECT saga.define('shapes', ARRAY[saga.step('a', saga.call('add_one')),
    saga.step('b', saga.call('silent')), saga.step('c', saga.call('doubled'))]);
SELECT story('shapes', '{"n": 1}');
SELECT is((SELECT data FROM latest), '{"n": 4}', 'procedures and json results work');

SELECT saga.define('hasty', ARRAY[saga.step('a', act(), act()),
                                  saga.step('b', act(), timeout => '20 ms')]);
SELECT is(story('hasty', '{"b": "LOOP END LOOP"}'), 'compensated: a, undo a', 'a step times out');
SELECT is(story('hasty', '{"b": "PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN NULL"}'),
          'compensated: a, undo a', 'even if it catches the cancel');

CREATE TABLE deferred (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED);
SELECT is(story('s', '{"b": "INSERT INTO deferred VALUES (1), (1)"}'), 'compensated: a, undo a',
          'a deferred constraint refuses its own step');
SELECT story('s', '{"a": "SET work_mem = 77"}');
SELECT isnt(current_setting('work_mem'), '77kB', 'a step leaves no setting behind');
SELECT story('s', '{"b": "PERFORM saga.run((saga.current()).instance)"}');
SELECT alike((SELECT error FROM latest), 'cannot run a saga from%', 'a step cannot run its own saga');
SELECT lives_ok('INSERT INTO deferred VALUES (2), (2)', 'constraints stay deferred for the caller');
SELECT throws_ok($$SELECT story('s', '{}')$$, '23505', NULL, 'whose violations are not blamed on a step');

SELECT * FROM finish();
ROLLBACK;
