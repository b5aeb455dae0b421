SELECT saga.define('revise_order', ARRAY[saga.step('wait', saga.sleep('1 hour'))]);
