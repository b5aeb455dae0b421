
-- From a routine's name as a user types it to the qualified one.
CREATE FUNCTION outbox._resolve_handler(function text) RETURNS text
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'outbox_resolve_handler';

-- Fixes the role that a handler runs as, and checks that the caller may ask for it.
CREATE FUNCTION outbox._do_admit_handler(options jsonb) RETURNS outbox.destination
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine text := options ->> 'routine';
BEGIN
    PERFORM outbox._check_timeout(options);
    RETURN ('handler'::text, jsonb_build_object(
        'routine', routine, 'timeout', (options ->> 'timeout')::numeric,
        'label', 'handler ' || routine,
        'run_as', outbox._routine_role(routine, 'outbox.message', (options ->> 'run_as')::name)));
END
$$;

CREATE FUNCTION outbox._admit_handler(options jsonb) RETURNS outbox.destination
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'outbox_on_behalf';

-- This leaves the caller's search_path to find the function by, so every name is qualified.
CREATE FUNCTION outbox.handler(function text, run_as name DEFAULT NULL,
                               timeout interval DEFAULT '30 s')
RETURNS outbox.destination
LANGUAGE sql STABLE AS $$
    SELECT outbox._admit_handler(pg_catalog.jsonb_build_object(
        'routine', outbox._resolve_handler(function), 'run_as', run_as,
        'timeout', extract(epoch FROM timeout)))
$$;
COMMENT ON FUNCTION outbox.handler IS
    'A destination: call f(outbox.message) in the database, with its effects exactly once.';
