CREATE ROLE kitchen_service;
CREATE SCHEMA kitchen;
CREATE FUNCTION approve_order(jsonb) RETURNS jsonb RETURN $1;

-- A command that awaits its reply.
SELECT saga.participant('kitchen', outbox.pull());
SELECT saga.define('lunch', ARRAY[saga.step('ticket', saga.command('kitchen', 'create_ticket'))]);
BEGIN;
SELECT saga.run(saga.start('lunch'));
SELECT quote_literal(attributes ->> 'sagatoken') AS token, format('ARRAY[%L]', id) AS ids
FROM outbox.pending() \gset
COMMIT;
