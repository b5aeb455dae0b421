-- The Accounting service charges the card once it has the order, the ticket and
-- the verified customer.  Those come from three databases, in any order.

CREATE TABLE cards (number text PRIMARY KEY, credit numeric NOT NULL);
INSERT INTO cards VALUES ('good', 100000), ('maxed out', 0);

CREATE TABLE authorizations (
    order_id          integer PRIMARY KEY,
    status            text NOT NULL DEFAULT 'PENDING',
    card              text,
    total             numeric,
    order_created     boolean NOT NULL DEFAULT false,
    ticket_created    boolean NOT NULL DEFAULT false,
    consumer_verified boolean NOT NULL DEFAULT false
);

CREATE FUNCTION charge(auth authorizations) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    UPDATE cards SET credit = credit - auth.total WHERE number = auth.card AND credit >= auth.total;
    IF FOUND THEN
        PERFORM outbox.publish('card.authorized', '{}', auth.order_id::text);
        RETURN 'AUTHORIZED';
    END IF;
    PERFORM outbox.publish('card.declined', '{"reason": "card declined"}', auth.order_id::text);
    RETURN 'DECLINED';
END
$$;

CREATE PROCEDURE react(event outbox.message) LANGUAGE plpgsql AS $$
DECLARE
    id integer := event.key;
BEGIN
    -- Whichever event comes first opens the authorization.
    INSERT INTO authorizations (order_id) VALUES (id) ON CONFLICT DO NOTHING;

    CASE event.topic
    WHEN 'order.created' THEN
        UPDATE authorizations
        SET order_created = true, card = event.payload ->> 'card',
            total = (event.payload ->> 'total')::numeric
        WHERE order_id = id;
    WHEN 'ticket.created' THEN
        UPDATE authorizations SET ticket_created = true WHERE order_id = id;
    WHEN 'consumer.verified' THEN
        UPDATE authorizations SET consumer_verified = true WHERE order_id = id;
    WHEN 'consumer.rejected', 'ticket.rejected' THEN
        UPDATE authorizations SET status = 'CANCELLED' WHERE order_id = id AND status = 'PENDING';
    END CASE;

    -- Whichever comes last charges the card.
    UPDATE authorizations SET status = charge(authorizations)
    WHERE order_id = id AND status = 'PENDING'
      AND order_created AND ticket_created AND consumer_verified;
END
$$;

SELECT outbox.subscribe('react', 'order.created, consumer.*, ticket.created, ticket.rejected',
                        outbox.handler('react'));

SELECT outbox.subscribe('to_kitchen', 'card.*', service('kitchen'));
SELECT outbox.subscribe('to_orders',  'card.*', service('orders'));
