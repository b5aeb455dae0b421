
-- "settings" are the driver's; the other options are the relay's.

CREATE FUNCTION outbox.kafka(brokers text, topic text DEFAULT '{type}', options jsonb DEFAULT NULL,
                             format text DEFAULT 'binary', timeout interval DEFAULT '30 s')
RETURNS outbox.destination
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._checked(('kafka', jsonb_build_object(
        'settings', coalesce(options, '{}') || jsonb_build_object('brokers', trimmed),
        'topic', btrim(topic), 'format', lower(btrim(format) COLLATE "C"),
        'timeout', extract(epoch FROM timeout), 'label', trimmed)))
    FROM btrim(regexp_replace(brokers, '[[:space:],]+', ',', 'g'), ',') trimmed
$$;
COMMENT ON FUNCTION outbox.kafka IS
    'A destination: produce each message to a Kafka topic, under its key. "options" are librdkafka''s.';

CREATE FUNCTION outbox.rabbitmq(url text, exchange text, routing_key text DEFAULT '{type}',
                                format text DEFAULT 'structured', timeout interval DEFAULT '30 s',
                                heartbeat interval DEFAULT '30 s', ca_cert text DEFAULT NULL,
                                client_cert text DEFAULT NULL, client_key text DEFAULT NULL)
RETURNS outbox.destination
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._checked(('rabbitmq', jsonb_build_object(
        'settings', jsonb_build_object('url', trimmed, 'exchange', btrim(exchange),
                                       'heartbeat', ceil(extract(epoch FROM heartbeat)))
            || jsonb_strip_nulls(jsonb_build_object(
                   'ca_cert', ca_cert, 'client_cert', client_cert, 'client_key', client_key)),
        'routing_key', routing_key, 'format', lower(btrim(format) COLLATE "C"),
        'timeout', extract(epoch FROM timeout),
        'label', regexp_replace(trimmed, E'^(\\w+://)?.*@', E'\\1'))))
    FROM btrim(url, E' \t\r\n') trimmed
$$;
COMMENT ON FUNCTION outbox.rabbitmq IS
    'A destination: publish each message to a RabbitMQ exchange, persistent and confirmed.';
