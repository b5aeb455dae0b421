-- What saga.call, step, define and start accept and refuse.
BEGIN;
SELECT no_plan();

CREATE SCHEMA orders;
CREATE FUNCTION orders.create_order(jsonb) RETURNS jsonb RETURN $1;
CREATE FUNCTION orders.create_order(integer) RETURNS jsonb RETURN NULL::jsonb;
CREATE FUNCTION orders."Odd (name).x"(jsonb) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION orders.takes_text(text) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION orders.gives_boolean(jsonb) RETURNS boolean RETURN false;
CREATE FUNCTION orders.gives_rows(jsonb) RETURNS SETOF jsonb LANGUAGE sql AS 'SELECT $1';
CREATE PROCEDURE orders.has_out(jsonb, OUT jsonb) LANGUAGE sql AS 'SELECT $1';
CREATE FUNCTION pg_temp.fleeting(jsonb) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION f() RETURNS saga.action RETURN saga.call('orders.create_order');

SET LOCAL search_path = orders, public;
SELECT is((saga.call(typed)).routine, 'orders.create_order', 'resolves ' || typed)
FROM unnest(ARRAY['create_order', 'Orders.Create_Order', ' orders . "create_order" ',
                  'create_order(jsonb)', 'orders.create_order ( JSONB )']) typed;
SELECT is((saga.call('"Odd (name).x"')).routine, 'orders."Odd (name).x"', 'keeps quotes');
RESET search_path;

SELECT throws_ok(format('SELECT saga.call(%L)', typed), code, NULL, format('refuses %L', typed))
FROM (VALUES (NULL, '22004'), ('', '42602'), ('a b', '42602'), ('create_order', '42883'),
             ('nowhere.f', '42883'), ('orders.takes_text', '42809'),
             ('orders.create_order(int)', '42809'), ('orders.gives_boolean', '42809'),
             ('orders.gives_rows', '42809'), ('orders.has_out', '42809'),
             ('pg_temp.fleeting', '42809')) bad (typed, code);

SELECT throws_like(format('SELECT saga.define(%s)', arguments), message, message)
FROM (VALUES
    ($$NULL, ARRAY[saga.step('a', f())]$$, '%"name" must not be null'),
    ($$' ', ARRAY[saga.step('a', f())]$$, 'invalid saga name%'),
    ($$repeat('x', 201), ARRAY[saga.step('a', f())]$$, 'saga name % is too long'),
    ($$'s', NULL$$, '%"steps" must not be null'),
    ($$'s', '{}'$$, '%has no steps'),
    ($$'s', ARRAY[saga.step('a', f()), NULL]$$, 'step 2 % is null'),
    ($$'s', ARRAY[saga.step(E'a\n', f())]$$, 'invalid step name%'),
    ($$'s', ARRAY[saga.step('a', NULL)]$$, '%neither an action nor a compensation'),
    ($$'s', ARRAY[saga.step('a', f()), saga.step('a', f())]$$, '%two steps named "a"'),
    ($$'s', ARRAY[saga.step('a', f(), pivot => true), saga.step('b', f(), pivot => true)]$$,
     '%two pivots, "a" and "b"'),
    ($$'s', ARRAY[saga.step('a', f(), pivot => true), saga.step('b', f(), f())]$$,
     '%comes after the pivot "a"'),
    ($$'s', ARRAY[saga.step('a', f(), f(), pivot => true)]$$, '%cannot have a compensation'),
    ($$'s', ARRAY[saga.step('a', f()), saga.step('b', NULL, f())]$$, 'step "b" has no action%'),
    ($$'s', ARRAY[saga.step('a', f(), timeout => '0')]$$, '%of step "a" is not positive'),
    ($$'s', ARRAY[saga.step('a', f())], timeout => '-1 s'$$, '%of saga "s" is not positive'),
    ($$'s', ARRAY[saga.step('a', f(), result => '')]$$, '%has an empty name'),
    ($$'s', ARRAY[saga.step('a', ('wish', 'x', NULL, NULL, NULL, NULL))]$$, 'invalid action%'),
    ($$'s', ARRAY[saga.step('a', f())], run_as => 'nobody'$$, 'role "nobody" does not exist'),
    ($$'s', ARRAY(SELECT saga.step(i::text, f()) FROM generate_series(1, 1001) i)$$,
     '%the limit is 1000')) bad (arguments, message);
SELECT is_empty('SELECT * FROM saga.definitions', 'a refused definition leaves nothing');

PREPARE define(interval) AS SELECT saga.define('s', ARRAY[
    saga.step('a', f(), f(), only_if => '$.n > 1', retry => outbox.backoff('2 s')),
    saga.step('b', f(), pivot => true), saga.step('c', f(), timeout => $1)]);
SELECT results_eq('EXECUTE define(NULL)', ARRAY[1], 'the first version is 1');
SELECT results_eq($$EXECUTE define('1 day')$$, ARRAY[1], 'the same definition keeps its version');
SELECT results_eq($$EXECUTE define('1 h')$$, ARRAY[2], 'a change makes a version');
SELECT results_eq('SELECT step, kind FROM saga.definitions WHERE version = 2 ORDER BY position',
                  $$VALUES ('a', 'compensatable'), ('b', 'pivot'), ('c', 'retriable')$$,
                  'steps have their kinds');

SELECT throws_ok(format('SELECT saga.%s', bad), code, NULL, 'refuses ' || bad)
FROM (VALUES ($$start('S')$$, '42704'), ($$start(NULL)$$, '22004'), ($$start('s', '[]')$$, '22023'),
             ($$start('s', '{')$$, '22P02'), ($$start('s', NULL)$$, '22004'),
             ($$start('s', key => repeat('k', 2049))$$, '54000'), ($$find('s', 'k')$$, '42704'),
             ($$run(gen_random_uuid())$$, '42704'), ($$wait(gen_random_uuid())$$, '42704'),
             ($$wait(saga.start('s'))$$, '55000'), ($$current()$$, '55000')) cases (bad, code);

SELECT is(saga.start('s', '{"n": 1}', 'k'), saga.start('s', '{"n":1.0}'::json, 'k'),
          'a key starts one saga');
SELECT is(saga.find('s', 'k'), (SELECT id FROM saga.instances), 'find returns it');
SELECT throws_ok($$SELECT saga.start('s', '{"n": 2}', 'k')$$, '23505', NULL, 'other data is refused');

CREATE ROLE saga_owner NOLOGIN;
CREATE ROLE saga_runner LOGIN;
CREATE ROLE saga_stranger LOGIN;
GRANT USAGE ON SCHEMA orders, saga TO saga_owner, saga_runner, saga_stranger;
GRANT EXECUTE ON FUNCTION saga.define, saga.step, saga.call, saga.run TO saga_runner, saga_stranger;
CREATE FUNCTION orders.theirs(jsonb) RETURNS void LANGUAGE sql AS '';
ALTER FUNCTION orders.theirs OWNER TO saga_owner;

PREPARE define_as(name) AS
SELECT saga.define('theirs', ARRAY[saga.step('a', saga.call('orders.theirs'))], run_as => $1);
SELECT throws_like('EXECUTE define_as(NULL)', '%not permitted to log in', 'the role must log in');
SELECT throws_like('EXECUTE define_as(current_user)', '%cannot run as role%',
                   'code gets no more privilege than its owner');
GRANT saga_runner TO saga_owner;
SET ROLE saga_stranger;
SELECT throws_like($$EXECUTE define_as('saga_runner')$$, 'permission denied to have%',
                   'the definer needs the privileges of the role');
SELECT throws_like($$SELECT saga.define('s', ARRAY[saga.step('a', f())], run_as => current_user)$$,
                   'permission denied to redefine%', 'the saga of another role cannot be replaced');
SET ROLE saga_runner;
SELECT lives_ok($$EXECUTE define_as('saga_runner')$$, 'an ordinary role can define a saga');
RESET ROLE;
SELECT throws_like($$SELECT saga.run(saga.start('theirs'))$$, '%cannot run as role%',
                   'run lends the owner no privilege of the caller');
SELECT set_config('test.instance', saga.start('theirs')::text, true);
PREPARE run AS SELECT saga.run(current_setting('test.instance')::uuid);
GRANT saga_stranger TO saga_owner;
SET ROLE saga_stranger;
SELECT throws_like('EXECUTE run', 'permission denied to run a step%',
                   'run needs the privileges of the role that the step runs as');
SET ROLE saga_runner;
SELECT results_eq('run', $$VALUES ('completed')$$, 'which may run it');
RESET ROLE;

SELECT * FROM finish();
ROLLBACK;
