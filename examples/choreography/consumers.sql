-- The Consumer service verifies the customer.

CREATE TABLE customers (name text PRIMARY KEY);
INSERT INTO customers VALUES ('regular');

CREATE PROCEDURE react(event outbox.message) LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM customers WHERE name = event.payload ->> 'customer') THEN
        PERFORM outbox.publish('consumer.verified', '{}', event.key);
    ELSE
        PERFORM outbox.publish('consumer.rejected', '{"reason": "invalid customer"}', event.key);
    END IF;
END
$$;

SELECT outbox.subscribe('react', 'order.created', outbox.handler('react'));

SELECT outbox.subscribe('to_kitchen',    'consumer.rejected', service('kitchen'));
SELECT outbox.subscribe('to_accounting', 'consumer.*',        service('accounting'));
SELECT outbox.subscribe('to_orders',     'consumer.*',        service('orders'));
