
CREATE FUNCTION outbox.http(url text, secret text DEFAULT NULL, headers jsonb DEFAULT NULL,
                            format text DEFAULT 'structured', batch_size int DEFAULT 1,
                            concurrency int DEFAULT 32, timeout interval DEFAULT '30 s',
                            rate_limit double precision DEFAULT NULL, ca_cert text DEFAULT NULL,
                            client_cert text DEFAULT NULL, client_key text DEFAULT NULL,
                            verify_tls boolean DEFAULT true)
RETURNS outbox.destination
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._checked(('http', jsonb_build_object(
        'url', trimmed, 'secret', secret, 'headers', headers, 'format', lower(btrim(format) COLLATE "C"),
        'batch_size', batch_size, 'concurrency', concurrency,
        'timeout', extract(epoch FROM timeout), 'rate_limit', rate_limit,
        'ca_cert', ca_cert, 'client_cert', client_cert, 'client_key', client_key,
        'verify_tls', verify_tls,
        -- A path, a query or a user name may be a secret, and so may what follows a reference.
        'label', regexp_replace(trimmed, E'^(\\w+://)?([^/?]*@)?([^/?}]*}?).*', E'\\1\\3'))))
    FROM btrim(url, E' \t\r\n') trimmed
$$;
COMMENT ON FUNCTION outbox.http IS
    'A destination: POST each message, or batch, as a CloudEvent; signed if there is a "secret".';
