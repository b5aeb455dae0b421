CREATE EXTENSION pg_cron;
SELECT saga.define('bill_customers', ARRAY[saga.step('wait', saga.sleep('1 hour'))]);
