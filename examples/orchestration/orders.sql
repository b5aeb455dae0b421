-- The order service.  It runs the saga, and these are the steps that it carries out itself.

CREATE TABLE orders (
    id       integer PRIMARY KEY,
    consumer text NOT NULL,
    dish     text NOT NULL,
    status   text NOT NULL DEFAULT 'pending'
);

CREATE PROCEDURE create_order(data jsonb) LANGUAGE sql AS $$
    INSERT INTO orders (id, consumer, dish)
    VALUES ((data->>'order')::integer, data->>'consumer', data->>'dish');
$$;

CREATE PROCEDURE reject_order(data jsonb) LANGUAGE sql AS $$
    UPDATE orders SET status = 'rejected' WHERE id = (data->>'order')::integer;
$$;

CREATE PROCEDURE approve_order(data jsonb) LANGUAGE sql AS $$
    UPDATE orders SET status = 'approved' WHERE id = (data->>'order')::integer;
$$;
