
-- Of the options, "label" is shown in views, and so holds no secret.
CREATE TYPE outbox.destination AS (kind text, options jsonb);
COMMENT ON TYPE outbox.destination IS
    'Where a subscription delivers; made by outbox.http(), outbox.notify() and their like.';

-- Raises unless the relay could open this destination.  Returns it, so that constructors can end in it.
CREATE FUNCTION outbox._checked(destination outbox.destination) RETURNS outbox.destination
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'outbox_checked';

-- Raises unless the option "timeout" is in range, for a kind that the relay does not open.
CREATE FUNCTION outbox._check_timeout(options jsonb) RETURNS void
LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME', 'outbox_check_timeout';

-- Records who is asking, whatever the options claim: see declarer.c.
CREATE FUNCTION outbox._with_declarer(options jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT options || jsonb_build_object('declared_by', rolname, 'by_superuser', rolsuper)
    FROM pg_roles WHERE oid = outbox._caller()
$$;

-- For overloads that catch a bare URL, which PostgreSQL would call a "malformed record literal".
CREATE FUNCTION outbox._refuse_destination(destination text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_refuse_destination';
