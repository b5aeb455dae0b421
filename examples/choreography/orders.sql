-- The Order service starts the saga, and learns the outcome from the kitchen.
--
-- Every event in all four services has the order's id as its key.  So a
-- service handles the events of one order one at a time.

CREATE TABLE orders (
    id     integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    status text NOT NULL DEFAULT 'APPROVAL_PENDING',
    reason text
);

CREATE FUNCTION create_order(customer text, restaurant text, card text, total numeric)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    order_id integer;
BEGIN
    INSERT INTO orders DEFAULT VALUES RETURNING id INTO order_id;
    PERFORM outbox.publish(
        'order.created',
        jsonb_build_object('customer', customer, 'restaurant', restaurant,
                           'card', card, 'total', total),
        key => order_id::text,
        attributes => jsonb_build_object('correlationid', 'order-' || order_id));
    RETURN order_id;
END
$$;

CREATE PROCEDURE react(event outbox.message) LANGUAGE plpgsql AS $$
BEGIN
    CASE event.topic
    WHEN 'ticket.approved' THEN
        UPDATE orders SET status = 'APPROVED' WHERE id = event.key::integer;
        PERFORM outbox.publish('order.approved', '{}', event.key);
    WHEN 'ticket.rejected' THEN
        UPDATE orders SET status = 'REJECTED', reason = event.payload ->> 'reason'
        WHERE id = event.key::integer;
        PERFORM outbox.publish('order.rejected', event.payload, event.key);
    END CASE;
END
$$;

SELECT outbox.subscribe('react', 'ticket.approved, ticket.rejected', outbox.handler('react'));

SELECT outbox.subscribe('to_consumers',  'order.created', service('consumers'));
SELECT outbox.subscribe('to_kitchen',    'order.created', service('kitchen'));
SELECT outbox.subscribe('to_accounting', 'order.created', service('accounting'));
