-- outbox.pending() as users' own tests use it, and the attributes that a message gets.
BEGIN;
SELECT plan(17);

CREATE FUNCTION pg_temp.attributes_of(given jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    published uuid := outbox.publish('attributes', '{}', attributes => given);
BEGIN
    RETURN (SELECT attributes FROM outbox.pending() WHERE id = published);
END
$$;

SELECT is_empty('SELECT * FROM outbox.pending()', 'nothing is pending at first');

SELECT outbox.publish('order.created', '{"id": 7}', key => '7') AS id \gset
SELECT results_eq(
    'SELECT seq, id, source, topic, key, payload, attributes FROM outbox.pending()',
    format($$VALUES (NULL::bigint, %L::uuid, '/' || current_database() COLLATE "default",
                     'order.created', '7', '{"id": 7}'::jsonb, NULL::jsonb)$$, :'id'),
    'a pending message has everything but a position');
SELECT ok(created_at BETWEEN now() AND clock_timestamp(), 'it is dated by its publish')
FROM outbox.pending();
SELECT is(substr(:'id', 15, 1), '7', 'its id is a UUID of version 7');
SELECT is_empty(format('SELECT * FROM outbox.messages WHERE id = %L', :'id'),
                'it is not in the log yet');

SAVEPOINT s;
SELECT FROM outbox.publish('undone', '1');
SELECT FROM outbox.publish('undone', '1', deliver_at => now() + '1 h');
ROLLBACK TO s;
SELECT outbox.publish('reminder', '1', deliver_at => now() + '1 h') AS reminder \gset
SELECT outbox.publish('overdue', '1', deliver_at => now() - '1 h'::interval) AS overdue \gset
SELECT results_eq('SELECT topic FROM outbox.pending()',
                  ARRAY['order.created', 'overdue', 'reminder'],
                  'delayed messages come last, and those rolled back not at all');
SELECT results_eq(format('VALUES (outbox.cancel(%L)), (outbox.cancel(%1$L)), (outbox.cancel(%L))',
                         :'reminder', :'overdue'),
                  ARRAY[true, false, false], 'only a delayed message is cancelled, once');
SELECT ok(outbox.cancel(outbox.publish('reminder', '1', deliver_at => now() + '1 h')),
          'even in the statement that published it');
SELECT results_eq('SELECT topic FROM outbox.pending()', ARRAY['order.created', 'overdue'],
                  'a cancelled message is not pending');

SELECT is(pg_temp.attributes_of('{"TenantId": "A", "n": -5, "yes": true, "none": null}'),
          '{"tenantid": "A", "n": -5, "yes": true}', 'names are folded, and nulls left out');
SELECT is(pg_temp.attributes_of('{"big": 2147483648, "part": 1.50}'),
          '{"big": "2147483648", "part": "1.50"}', 'numbers that CloudEvents lacks become strings');
SELECT is(pg_temp.attributes_of('{}'), NULL, 'no attributes are NULL');

SET LOCAL outbox_saga.traceparent = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01';
SET LOCAL outbox_saga.correlation_id = E'a"b\\\n';
SELECT is(pg_temp.attributes_of(NULL),
          jsonb_build_object('traceparent', current_setting('outbox_saga.traceparent'),
                             'correlationid', E'a"b\\\n'),
          'the settings fill their attributes');
SET LOCAL outbox_saga.traceparent = '';
SELECT is(pg_temp.attributes_of('{"CorrelationId": "mine"}'), '{"correlationid": "mine"}',
          'a given attribute comes before its setting');
SELECT is(pg_temp.attributes_of('{"a": "\",\"correlationid\":\"x"}') ->> 'correlationid',
          E'a"b\\\n', 'a value that looks like an attribute is none');

SET LOCAL outbox_saga.source = '//shop/orders';
SELECT outbox.publish('t', '1') AS id \gset
SELECT is(source, '//shop/orders', 'the source is a setting') FROM outbox.pending() WHERE id = :'id';

SET LOCAL work_mem = '64kB';
SELECT count(outbox.publish('bulk', to_jsonb(n))) AS published FROM generate_series(1, 20000) n \gset
SELECT results_eq($$SELECT payload::int FROM outbox.pending() WHERE topic = 'bulk'$$,
                  'SELECT generate_series(1, 20000)', 'messages that have spilled are pending too');

SELECT * FROM finish();
ROLLBACK;
