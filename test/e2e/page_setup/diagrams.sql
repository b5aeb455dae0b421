CREATE SCHEMA orders;
SELECT format('CREATE FUNCTION orders.%s(jsonb) RETURNS jsonb RETURN $1', name)
FROM unnest('{create_order, reject_order, approve_order}'::text[]) name \gexec
SELECT saga.participant(name, outbox.pull()) FROM unnest('{consumer, kitchen, accounting}'::text[]) name;
SELECT saga.define('create_order', ARRAY[
    saga.step('create_order', saga.call('orders.create_order'), saga.call('orders.reject_order')),
    saga.parallel('prepare',
        saga.step('verify_consumer', saga.command('consumer', 'verify')),
        saga.step('create_ticket', saga.command('kitchen', 'create_ticket'),
                  saga.command('kitchen', 'reject_ticket'))),
    saga.step('authorize_card', saga.command('accounting', 'authorize'), pivot => true),
    saga.step('approve_order', saga.call('orders.approve_order'))]);
SELECT saga.start('create_order', key => 'order-7');

-- The page's shell command.
SELECT saga.diagram('create_order');
