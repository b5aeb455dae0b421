-- The accounting service's database.  The saga reaches it only through accounting.py.

CREATE TABLE authorizations (order_id integer PRIMARY KEY, amount integer NOT NULL);

CREATE PROCEDURE authorize(data jsonb) LANGUAGE plpgsql AS $$
BEGIN
    IF data->>'card' = 'expired' THEN
        RAISE EXCEPTION 'card declined';
    END IF;
    INSERT INTO authorizations VALUES ((data->>'order')::integer, (data->>'total')::integer);
END
$$;

SELECT saga.serve('accounting.authorize', 'authorize');
