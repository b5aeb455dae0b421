-- The Kitchen service creates a ticket, and holds it until the card is charged.

CREATE TABLE restaurants (name text PRIMARY KEY);
INSERT INTO restaurants VALUES ('trattoria');

CREATE TABLE tickets (
    order_id integer PRIMARY KEY,
    status   text NOT NULL
);

-- The customer's rejection can get here before the order does.  It then leaves
-- a rejected ticket, which keeps the order from creating one.
CREATE PROCEDURE reject_ticket(key text, reason text) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO tickets VALUES (key::integer, 'REJECTED')
    ON CONFLICT (order_id) DO UPDATE SET status = 'REJECTED' WHERE tickets.status <> 'REJECTED';
    IF FOUND THEN
        PERFORM outbox.publish('ticket.rejected', jsonb_build_object('reason', reason), key);
    END IF;
END
$$;

CREATE PROCEDURE create_ticket(key text, restaurant text) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM restaurants WHERE name = restaurant) THEN
        CALL reject_ticket(key, 'invalid restaurant');
        RETURN;
    END IF;
    INSERT INTO tickets VALUES (key::integer, 'CREATE_PENDING') ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM outbox.publish('ticket.created', '{}', key);
    END IF;
END
$$;

CREATE PROCEDURE react(event outbox.message) LANGUAGE plpgsql AS $$
BEGIN
    CASE event.topic
    WHEN 'order.created' THEN
        CALL create_ticket(event.key, event.payload ->> 'restaurant');
    WHEN 'card.authorized' THEN
        UPDATE tickets SET status = 'AWAITING_ACCEPTANCE' WHERE order_id = event.key::integer;
        PERFORM outbox.publish('ticket.approved', '{}', event.key);
    WHEN 'consumer.rejected', 'card.declined' THEN
        CALL reject_ticket(event.key, event.payload ->> 'reason');
    END CASE;
END
$$;

SELECT outbox.subscribe('react', 'order.created, consumer.rejected, card.*',
                        outbox.handler('react'));

SELECT outbox.subscribe('to_accounting', 'ticket.created, ticket.rejected', service('accounting'));
SELECT outbox.subscribe('to_orders',     'ticket.*',                        service('orders'));
