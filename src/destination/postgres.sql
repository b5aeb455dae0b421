
CREATE FUNCTION outbox._postgres_label(conninfo text) RETURNS text
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'outbox_postgres_label';

-- Records who is asking, whatever the options claim, and checks them for that role.
CREATE FUNCTION outbox._admit_postgres(options jsonb) RETURNS outbox.destination
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT options || jsonb_build_object('declared_by', rolname, 'by_superuser', rolsuper)
    INTO options FROM pg_roles WHERE oid = outbox._caller();
    PERFORM outbox._checked(('postgres', options));
    RETURN ('postgres'::text,
            options || jsonb_build_object('label', outbox._postgres_label(options ->> 'conninfo')));
END
$$;

CREATE FUNCTION outbox.postgres(conninfo text, batch_size int DEFAULT 500,
                                concurrency int DEFAULT 4, timeout interval DEFAULT '30 s')
RETURNS outbox.destination
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._admit_postgres(jsonb_build_object(
        'conninfo', btrim(conninfo, E' \t\r\n'), 'batch_size', batch_size,
        'concurrency', concurrency, 'timeout', extract(epoch FROM timeout)))
$$;
COMMENT ON FUNCTION outbox.postgres IS
    'A destination: another database, which gets messages by inbox.receive() and commands by saga.execute().';
