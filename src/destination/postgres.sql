
CREATE FUNCTION outbox._postgres_label(conninfo text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'outbox_postgres_label';

-- Checks the options for the role that is asking.
CREATE FUNCTION outbox._admit_postgres(options jsonb) RETURNS outbox.destination
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    options := outbox._with_declarer(options);
    PERFORM outbox._checked(('postgres', options));
    RETURN ('postgres'::text,
            options || jsonb_build_object('label', outbox._postgres_label(options ->> 'conninfo')));
END
$$;

CREATE FUNCTION outbox._do_postgres(conninfo text, batch_size int, concurrency int,
                                    timeout interval)
RETURNS outbox.destination
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._admit_postgres(jsonb_build_object(
        'conninfo', btrim(conninfo, E' \t\r\n'), 'batch_size', batch_size,
        'concurrency', concurrency, 'timeout', extract(epoch FROM timeout)))
$$;

CREATE FUNCTION outbox.postgres(conninfo text, batch_size int DEFAULT 500,
                                concurrency int DEFAULT 4, timeout interval DEFAULT '30 s')
RETURNS outbox.destination
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'outbox_on_behalf_discreetly';
COMMENT ON FUNCTION outbox.postgres IS
    'A destination: another database, which gets messages by inbox.receive() and commands by saga.execute().';
