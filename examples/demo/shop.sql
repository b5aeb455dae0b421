-- The shop that the demo runs: ordinary tables and functions, which know nothing of outbox_saga.
-- A saga's step takes the saga's data.  It may return more, and it refuses by raising an error.

CREATE TABLE orders (
    id     integer PRIMARY KEY,
    item   text NOT NULL,
    status text NOT NULL DEFAULT 'pending'
);

CREATE TABLE stock (
    item      text PRIMARY KEY,
    available integer NOT NULL CHECK (available >= 0)
);

INSERT INTO stock VALUES ('teapot', 10);

CREATE PROCEDURE create_order(data jsonb) LANGUAGE sql AS $$
    INSERT INTO orders (id, item) VALUES ((data->>'order')::integer, data->>'item');
$$;

CREATE PROCEDURE reject_order(data jsonb) LANGUAGE sql AS $$
    UPDATE orders SET status = 'rejected' WHERE id = (data->>'order')::integer;
$$;

CREATE PROCEDURE approve_order(data jsonb) LANGUAGE sql AS $$
    UPDATE orders SET status = 'approved' WHERE id = (data->>'order')::integer;
$$;

CREATE PROCEDURE reserve_stock(data jsonb) LANGUAGE sql AS $$
    UPDATE stock SET available = available - 1 WHERE item = data->>'item';
$$;

CREATE PROCEDURE release_stock(data jsonb) LANGUAGE sql AS $$
    UPDATE stock SET available = available + 1 WHERE item = data->>'item';
$$;

CREATE FUNCTION charge_card(data jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF data->>'card' = 'expired' THEN
        RAISE EXCEPTION 'card declined';
    END IF;
    RETURN jsonb_build_object('receipt', 'R-' || (data->>'order'));
END
$$;
