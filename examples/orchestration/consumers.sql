-- The consumer service.  Its one command changes nothing, and so needs no compensation.

CREATE TABLE consumers (name text PRIMARY KEY, blocked boolean NOT NULL);

INSERT INTO consumers VALUES ('alice', false), ('mallory', true);

CREATE PROCEDURE verify(data jsonb) LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM consumers WHERE name = data->>'consumer' AND NOT blocked) THEN
        RAISE EXCEPTION '% is blocked', data->>'consumer';
    END IF;
END
$$;

SELECT saga.serve('consumer.verify', 'verify');
