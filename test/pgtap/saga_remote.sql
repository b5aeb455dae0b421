-- Commands, signals, groups, locks and steering, with saga.run() and no worker.
BEGIN;
SELECT no_plan();

SELECT saga.participant('p', outbox.pull());
CREATE FUNCTION remote(name text, pivot boolean DEFAULT false, timeout interval DEFAULT NULL)
RETURNS saga.step
RETURN saga.step(name, saga.command('p', name),
                 CASE WHEN NOT pivot THEN saga.command('p', 'undo_' || name) END, pivot, timeout);

CREATE TABLE current (id uuid);
CREATE FUNCTION start(name text, data jsonb DEFAULT '{}', locks text[] DEFAULT NULL) RETURNS text
BEGIN ATOMIC
    DELETE FROM current;
    INSERT INTO current VALUES (saga.start(name, data, locks => locks));
    SELECT saga.run(id) FROM current;
END;
CREATE FUNCTION id() RETURNS uuid RETURN (SELECT id FROM current);
CREATE VIEW instance AS SELECT * FROM saga.instances WHERE id = id();
CREATE VIEW commands AS
SELECT n, id, substr(topic, 3) AS name, payload, attributes, attributes ->> 'sagatoken' AS token
FROM outbox.pending() WITH ORDINALITY m (seq, id, source, topic, key, payload, attributes, created_at, n)
WHERE attributes ->> 'sagaid' = id()::text;
CREATE FUNCTION sent() RETURNS text RETURN (SELECT string_agg(name, ' ' ORDER BY n) FROM commands);
CREATE FUNCTION token(command text) RETURNS text
RETURN (SELECT token FROM commands WHERE name = command ORDER BY n DESC LIMIT 1);
CREATE FUNCTION is_out(command text) RETURNS boolean
RETURN EXISTS (SELECT FROM outbox.awaited JOIN commands USING (id) WHERE token = token(command));
CREATE FUNCTION story() RETURNS text
RETURN (SELECT string_agg(concat_ws(' ', step, outcome), ', ' ORDER BY number)
        FROM saga.history WHERE instance = id());

-- Replies, which must be taken, and returns the status that follows.
CREATE FUNCTION answer(command text, ok boolean DEFAULT true, data jsonb DEFAULT NULL) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    ASSERT saga.reply(token(command), ok, data), format('%s is not awaited', command);
    RETURN saga.run(id());
END
$$;
CREATE FUNCTION run_until(status text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. 2000 LOOP
        EXIT WHEN saga.run(id()) = status;
        PERFORM pg_sleep(0.005);
    END LOOP;
    RETURN saga.run(id());
END
$$;

SELECT saga.define('s', ARRAY[remote('a'), remote('b'), remote('c', pivot => true),
                              saga.step('d', saga.command('p', 'd'), result => 'd')]);

-- Commands and replies
SELECT is(start('s', '{"n": 1}'), 'running', 'a saga waits for its first reply');
SELECT results_eq(
    $$SELECT name, payload, attributes ->> 'sagastep', attributes ->> 'sagaphase',
             date_trunc('minute', (attributes ->> 'sagaexpires')::timestamptz - now()) FROM commands$$,
    $$VALUES ('a', '{"n": 1}'::jsonb, 'a', 'action', '1 day'::interval)$$,
    'the command carries the data, and expires with its step');
SELECT ok(NOT saga.reply(overlay(token('a') PLACING repeat('0', 32) FROM 49), true), 'a guess is no token');
SELECT throws_ok($$SELECT saga.reply('x', true)$$, '22023', 'invalid token "x"', 'nor is other text');
SELECT ok(saga.reply(token('a'), true, '{"x": 2}'), 'a reply is taken');
SELECT ok(NOT saga.reply(token('a'), false), 'a second one is not');
SELECT is(story(), 'a sent, pending, pending', 'a reply alone moves nothing');
SELECT saga.run(id());
SELECT is(story(), 'a sent, a succeeded, a ignored, b sent', 'the duplicate is recorded');
SELECT ok(is_out('b') AND NOT is_out('a'), 'an answered command is withdrawn');
SELECT answer('b'), answer('c');
SELECT is(answer('d', false, '"later"'), 'running', 'a refusal after the pivot is tried again');
SELECT is((SELECT count(DISTINCT token) FROM commands WHERE name = 'd'), 2::bigint, 'as a new command');
SELECT is((SELECT error FROM instance), 'later', 'and shows meanwhile');
SELECT ok(NOT saga.reply((SELECT token FROM commands WHERE name = 'd' ORDER BY n LIMIT 1), true),
          'the refused command cannot succeed after all');
SELECT is(answer('d', true, '7'), 'completed', 'the new one can');
SELECT results_eq('SELECT data, error FROM instance', $$VALUES ('{"n": 1, "x": 2, "d": 7}'::jsonb, NULL)$$,
                  'results are kept');

CREATE TABLE ended AS TABLE instance;
SELECT ok(NOT saga.reply(token('c'), false) AND NOT saga.cancel(id(), 'late'), 'nothing is taken after the end');
SELECT saga.run(id());
SELECT results_eq('TABLE instance', 'TABLE ended', 'and nothing changes');
SELECT alike(story(), '%d succeeded, c ignored, declined', 'but the history');

SELECT start('s');
SELECT answer('a'), answer('b'), answer('c', false, '{"error": "declined", "code": 51}');
SELECT is(answer('undo_b') || ' ' || answer('undo_a'), 'compensating compensated', 'a refused pivot');
SELECT is(sent(), 'a b c undo_b undo_a', 'is compensated in reverse');
SELECT results_eq('SELECT data, error FROM instance', $$VALUES ('{}'::jsonb, 'declined')$$,
                  'a refusal is a reason and no result');

CREATE FUNCTION slim(data jsonb) RETURNS jsonb LANGUAGE plpgsql
AS $$BEGIN IF data ? 'bad' THEN RAISE 'no payload'; END IF; RETURN data -> 'n'; END$$;
SELECT saga.define('slim', ARRAY[saga.step('a', saga.command('p', 'a', payload => 'slim'),
                                           saga.command('p', 'undo_a'))]);
SELECT start('slim', '{"n": 1, "secret": 2}');
SELECT is((SELECT payload FROM commands), '1', 'a routine can make the payload');
SELECT is(start('slim', '{"bad": 1}'), 'compensated', 'a command that never left is not compensated');

CREATE ROLE saga_onlooker;
GRANT USAGE ON SCHEMA saga TO saga_onlooker;
GRANT EXECUTE ON FUNCTION saga.run, saga.start(text, jsonb, text, text[]) TO saga_onlooker;
SET ROLE saga_onlooker;
SELECT throws_like($$SELECT saga.run(saga.start('s'))$$, 'permission denied to run a step%',
                   'another role cannot get at a token by sending the command itself');
RESET ROLE;

-- An unknown outcome
SELECT saga.define('hasty', ARRAY[remote('a'), saga.step('b', saga.command('p', 'b'),
    saga.command('p', 'undo_b'), timeout => '20 ms')]);
SELECT start('hasty');
SELECT answer('a');
SELECT is(run_until('stuck'), 'stuck', 'a silent participant');
SELECT is(sent(), 'a b undo_b', 'is sent its own compensation first');
SELECT is((SELECT error FROM instance), 'compensation of step "b" timed out: no reply from participant "p"',
          'and is named');
SELECT ok(NOT is_out('b') AND NOT is_out('undo_b'), 'commands that are given up are withdrawn');
SELECT ok(NOT saga.reply(token('b'), true), 'the action is past answering');
SELECT throws_like($$SELECT saga.resolve(id(), false, 'gave up')$$, 'cannot resolve the compensation%',
                   'a compensation cannot be written off');
SELECT is(saga.resolve(id(), true, 'undone by hand'), 'compensating', 'but it can be done by hand');
SELECT saga.run(id());
SELECT is(answer('undo_a'), 'compensated', 'and the rest follows');
SELECT results_eq($$SELECT detail, actor FROM saga.history WHERE outcome = 'resolved'$$,
                  $$VALUES ('undone by hand', current_user::text COLLATE "default")$$, 'the history says who did');
SELECT throws_ok('SELECT saga.retry(id())', '55000', NULL, 'only a stuck saga is retried');

SELECT saga.define('doubt', ARRAY[remote('a'), remote('b', pivot => true, timeout => '20 ms')]);
CREATE FUNCTION doubt() RETURNS text
BEGIN ATOMIC SELECT start('doubt'); SELECT answer('a'); SELECT run_until('stuck'); END;
SELECT is(doubt(), 'stuck', 'a silent pivot is stuck');
SELECT ok(NOT saga.cancel(id(), 'please'), 'and cannot be canceled');
SELECT is(saga.retry(id()), 'running', 'a retry');
SELECT run_until('stuck');
SELECT results_eq($$SELECT count(*), count(DISTINCT token) FROM commands WHERE name = 'b'$$,
                  'VALUES (2::bigint, 1::bigint)', 'asks again under the same token');
SELECT is(answer('b'), 'completed', 'a late reply ends the doubt');
SELECT doubt();
SELECT is(saga.resolve(id(), false, 'never charged'), 'compensating', 'so does word that it failed');
SELECT is((SELECT error FROM instance), 'never charged', 'which is the reason');
SELECT doubt();
SELECT is(saga.resolve(id(), true, 'charged', '{"charge": 9}'), 'completed', 'or that it succeeded');
SELECT is((SELECT data FROM instance), '{"charge": 9}', 'with its result');

-- Cancel
SELECT start('s');
SELECT answer('a');
SELECT ok(saga.cancel(id(), 'changed my mind') AND NOT saga.cancel(id(), 'again'), 'one cancel is taken');
SELECT saga.run(id());
SELECT ok(NOT saga.cancel(id()), 'and none while it is compensated');
SELECT answer('undo_b'), answer('undo_a');
SELECT is(sent(), 'a b undo_b undo_a', 'each compensation is sent once');
SELECT results_eq('SELECT status, error FROM instance',
                  $$VALUES ('compensated', 'canceled: changed my mind')$$, 'with the reason');
SELECT start('s');
SELECT answer('a'), answer('b');
SELECT ok(NOT saga.cancel(id(), 'late'), 'a pivot that is sent may have run');
SELECT is(saga.run(id()), 'running', 'so the saga goes on');
SELECT is((SELECT detail FROM saga.history WHERE instance = id() AND outcome = 'declined'),
          'cancel (late) came after the pivot may have run', 'and says why');
SELECT throws_ok('SELECT saga.cancel(gen_random_uuid())', '42704', NULL, 'an unknown saga is an error');

-- Signals and timers
SELECT saga.define('approval', ARRAY[remote('a'),
    saga.step('first', saga.expect('yes'), timeout => '1 h'),
    saga.step('second', saga.expect('yes'), timeout => '1 h', result => 'second')]);
SELECT start('approval');
SELECT is(ARRAY(SELECT saga.signal(id(), 'yes', jsonb_build_object('by', n)) FROM generate_series(1, 3) n),
          '{t,t,f}', 'each step takes one signal, even early');
SELECT is(saga.run(id()) || ' ' || answer('a'), 'running completed', 'and finds it when its turn comes');
SELECT is((SELECT data FROM instance), '{"by": 1, "second": {"by": 2}}', 'in order');
SELECT start('approval');
SELECT answer('a'), saga.signal(id(), 'yes', ok => false), saga.run(id());
SELECT results_eq('SELECT status, error FROM instance',
                  $$VALUES ('compensating', 'signal "yes" was a refusal')$$, 'a signal can refuse');
SELECT ok(NOT saga.signal(id(), 'yes'), 'no step is left for another');
SELECT throws_like($$SELECT saga.signal(id(), 'yse')$$, '%expects the signal "yse"', 'a typo is an error');

SELECT saga.define('impatient', ARRAY[saga.step('a', saga.expect('yes'), saga.command('p', 'undo_a'),
                                                timeout => '10 ms')]);
SELECT start('impatient');
SELECT is(run_until('compensated'), 'compensated', 'a signal that never came needs no compensation');
SELECT is((SELECT error FROM instance), 'step "a" timed out: no signal "yes"', 'and is named');

SELECT saga.define('nap', ARRAY[saga.step('a', saga.sleep('20 ms'))]);
SELECT start('nap');
SELECT is(run_until('completed'), 'completed', 'a timer rings');
SELECT cmp_ok((SELECT updated_at - started_at FROM instance), '>=', '20 ms', 'and not early');
SELECT saga.define('nap', ARRAY[saga.step('a', saga.sleep('3 days'))]);
SELECT start('nap');
SELECT is((SELECT date_trunc('hour', due_at - now()) FROM saga.queue WHERE instance = id()), '3 days',
          'a sleep outlasts the default timeout');
SELECT saga.cancel(id());
SELECT is(saga.run(id()), 'compensated', 'and can be canceled');

-- Parallel groups
SELECT saga.define('trip', ARRAY[remote('a'),
    saga.parallel('book', remote('x'), remote('y'), remote('z')), remote('b', pivot => true)]);
SELECT start('trip');
SELECT answer('a');
SELECT is(sent(), 'a x y z', 'a group sends all its commands');
SELECT answer('z'), answer('x');
SELECT is(answer('y') || ' ' || sent(), 'running a x y z b', 'and goes on once all are answered');
SELECT start('trip');
SELECT answer('a'), answer('x'), answer('y', false);
SELECT is(sent(), 'a x y z', 'nothing is compensated while a branch is open');
SELECT answer('z'), answer('undo_z');
SELECT is(sent(), 'a x y z undo_x undo_z', 'then the branches that succeeded are');
SELECT answer('undo_x');
SELECT is(answer('undo_a'), 'compensated', 'and then the steps before the group');

-- Semantic locks
SELECT saga.define('one', ARRAY[saga.step('a', saga.expect('go'), timeout => '1 h')]);
SELECT saga.start('one', key => key, locks => locks)
FROM (VALUES ('1', '{x,x}'::text[]), ('2', '{x,y}'), ('3', '{y}'), ('4', '{z}'), ('5', '{y}')) v (key, locks);
CREATE FUNCTION statuses() RETURNS text
RETURN (SELECT string_agg(saga.run(saga.find('one', n::text)), ' ') FROM generate_series(1, 5) n);
SELECT is(statuses(), 'running queued queued running queued', 'locks go in order of arrival');
SELECT results_eq($$SELECT lock, key, held FROM saga.locks WHERE lock < 'z' ORDER BY lock, position$$,
                  $$VALUES ('x', '1', true), ('x', '2', false), ('y', '2', false), ('y', '3', false),
                           ('y', '5', false)$$, 'all at once or not at all');
SELECT saga.signal(saga.find('one', '1'), 'go'), saga.cancel(saga.find('one', '3'));
SELECT is(statuses(), 'completed running compensated running queued', 'an end frees them');
SELECT saga.cancel(saga.find('one', '2'));
SELECT is(statuses(), 'completed compensated compensated running running', 'of either kind');
SELECT saga.define('brief', ARRAY[remote('a')], timeout => '10 ms');
SELECT start('brief', locks => '{z}');
SELECT run_until('compensated');
SELECT is((SELECT error FROM instance), 'saga timed out at step "a": its locks were not free',
          'a saga can time out in the line');
SELECT throws_ok($$SELECT start('one', locks => '{NULL}')$$, '22004', NULL, 'a lock needs a name');

-- Mistakes in a definition
SELECT throws_like(format($$SELECT saga.define('bad', ARRAY[%s])$$, steps), message, message)
FROM (VALUES
    ($$saga.step('a', saga.command('nobody', 'a'))$$, 'participant "nobody" does not exist'),
    ($$saga.step('a', saga.command('p', ''))$$, 'invalid command type%'),
    ($$saga.step('a', saga.expect('yes'))$$, '%expects a signal but has no timeout'),
    ($$saga.step('a', saga.sleep('-1 s'))$$, '%negative duration%'),
    ($$saga.step('a', saga.sleep('2 s'), timeout => '1 s')$$, '%sleeps for longer than its timeout%'),
    ($$saga.parallel('g', remote('a', pivot => true))$$, '%cannot hold the pivot "a"'),
    ($$saga.parallel('g', saga.parallel('h', remote('a')))$$, '%cannot hold the group "h"'),
    ($$saga.parallel('g', remote('a'), NULL)$$, '%of parallel group "g" is null'),
    ($$saga.parallel('g', VARIADIC '{}')$$, '%has no steps'),
    ($$remote('a'), saga.parallel('g', remote('a'))$$, '%two steps named "a"')) v (steps, message);
SET LOCAL intervalstyle = iso_8601;
SELECT is(saga.define('nap', ARRAY[saga.step('a', saga.sleep('3 days'))]), 2, 'the same saga is no new version');
SELECT results_eq(
    $$SELECT parallel, action, compensation FROM saga.definitions WHERE name = 'trip' AND step = 'x'$$,
    $$VALUES ('book', 'command p.x', 'command p.undo_x')$$, 'the view describes each action');

SELECT * FROM finish();
ROLLBACK;
