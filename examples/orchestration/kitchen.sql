-- The kitchen service.  Behind saga.serve(), no routine has to mind a command that comes
-- twice, or a reject_ticket that comes before its create_ticket.

CREATE TABLE menu (dish text PRIMARY KEY, price integer NOT NULL);

CREATE TABLE tickets (
    id       integer GENERATED ALWAYS AS IDENTITY (START 101) PRIMARY KEY,
    order_id integer NOT NULL UNIQUE,
    dish     text NOT NULL REFERENCES menu,
    status   text NOT NULL DEFAULT 'pending'
);

INSERT INTO menu VALUES ('ramen', 12);

-- What it returns joins the saga's data, where the later steps find it.
CREATE FUNCTION create_ticket(data jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    total  integer := (SELECT price FROM menu WHERE dish = data->>'dish');
    ticket integer;
BEGIN
    IF total IS NULL THEN
        RAISE EXCEPTION '% is not on the menu', data->>'dish';
    END IF;
    INSERT INTO tickets (order_id, dish) VALUES ((data->>'order')::integer, data->>'dish')
    RETURNING id INTO ticket;
    RETURN jsonb_build_object('ticket', ticket, 'total', total);
END
$$;

-- By the order, not the ticket: after a timeout, the saga never heard the ticket's number.
CREATE PROCEDURE reject_ticket(data jsonb) LANGUAGE sql AS $$
    UPDATE tickets SET status = 'rejected' WHERE order_id = (data->>'order')::integer;
$$;

CREATE PROCEDURE approve_ticket(data jsonb) LANGUAGE sql AS $$
    UPDATE tickets SET status = 'approved' WHERE id = (data->>'ticket')::integer;
$$;

SELECT saga.serve('kitchen.create_ticket',  'create_ticket');
SELECT saga.serve('kitchen.reject_ticket',  'reject_ticket');
SELECT saga.serve('kitchen.approve_ticket', 'approve_ticket');
