
CREATE FUNCTION outbox.pull(consumer name DEFAULT NULL) RETURNS outbox.destination
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    role name := (SELECT rolname FROM pg_roles WHERE rolname = consumer);
BEGIN
    IF consumer IS NOT NULL AND role IS NULL THEN
        role := pg_get_userbyid(consumer::text::regrole);
    END IF;
    RETURN ('pull'::text, jsonb_build_object('consumer', role, 'label', 'pull'));
END
$$;
COMMENT ON FUNCTION outbox.pull IS
    'A destination: consumers call outbox.poll(). With "consumer", only that role''s members may.';

CREATE FUNCTION outbox.poll(name text, max bigint DEFAULT 100,
                            wait anycompatible DEFAULT '0'::interval)
RETURNS SETOF outbox.message
LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'outbox_poll';
COMMENT ON FUNCTION outbox.poll IS
    'The next unsettled messages, which no other consumer gets until this transaction ends.';

CREATE FUNCTION outbox.poll_json(name text, max bigint DEFAULT 100,
                                 wait anycompatible DEFAULT '0'::interval)
RETURNS TABLE (seq bigint, id uuid, source text, topic text, key text, payload json,
               attributes json, created_at timestamptz)
LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'outbox_poll';
COMMENT ON FUNCTION outbox.poll_json IS
    'Like outbox.poll(), with json for jsonb: quicker for a consumer outside the database.';

CREATE FUNCTION outbox.ack(name text, ids anycompatiblearray) RETURNS int
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_ack';
COMMENT ON FUNCTION outbox.ack IS
    'Settles polled messages if this transaction commits. Returns how many were unsettled.';

CREATE FUNCTION outbox.nack(name text, id anycompatible, error text DEFAULT NULL) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_nack';
COMMENT ON FUNCTION outbox.nack IS
    'Sets a polled message aside for a retry; later ones of its key wait. False if it was settled.';
