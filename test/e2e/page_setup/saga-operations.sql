SELECT saga.define('create_order', ARRAY[saga.step('wait', saga.sleep('1 hour'))]);
SELECT saga.run(saga.start('create_order', key => 'order-7'));
