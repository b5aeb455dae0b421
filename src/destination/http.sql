
CREATE FUNCTION outbox.http(url text, batch_size int DEFAULT 1, concurrency int DEFAULT 32,
                            timeout interval DEFAULT '30 s')
RETURNS outbox.destination
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._checked(('http', jsonb_build_object(
        'url', btrim(url), 'batch_size', batch_size, 'concurrency', concurrency,
        'timeout', extract(epoch FROM timeout),
        -- A path, a query or a user name may be a secret.
        'label', regexp_replace(btrim(url), '^(\w+://)([^/?#]*@)?([^/?#]*).*', '\1\3'))))
$$;
COMMENT ON FUNCTION outbox.http IS 'A destination: POST each message as a CloudEvent.';
