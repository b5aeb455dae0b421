
-- A participant is a subscription with an address, and its refusals are among the options.

-- Raises unless there is such a participant.
CREATE FUNCTION saga._require_participant(name text) RETURNS void
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    IF NOT EXISTS (SELECT FROM outbox.subscription s WHERE s.name = name AND s.address = name) THEN
        RAISE undefined_object USING
            MESSAGE = format('participant "%s" does not exist', name),
            HINT = 'Declare it with saga.participant().';
    END IF;
END
$$;

CREATE FUNCTION saga._check_participant(name text, destination outbox.destination, refusals int[],
                                        consumer name) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF name !~ '^[^[:space:][:cntrl:].]+$' OR octet_length(name) > 63 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid participant name "%s"', left(name, 255)),
            HINT = 'Give 1 to 63 bytes with no dot or space, such as "kitchen".';
    END IF;
    IF (400 <= ALL (refusals) AND 599 >= ALL (refusals)) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid refusals %s', refusals),
            HINT = 'Give HTTP statuses from 400 to 599.';
    END IF;
    IF destination.kind = 'http' AND (destination.options ->> 'batch_size')::int > 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('participant "%s" cannot take batches of %s', name,
                             destination.options ->> 'batch_size'),
            DETAIL = 'Each command needs an answer of its own.',
            HINT = 'Leave out batch_size.';
    END IF;
    IF consumer IS NOT NULL AND destination.kind NOT IN ('pull', 'notify') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('participant "%s" cannot have the consumer "%s"', name, consumer),
            HINT = 'Name a consumer only with outbox.pull() or outbox.notify().';
    END IF;
END
$$;

CREATE FUNCTION saga.participant(name text, destination outbox.destination,
                                 refusals int[] DEFAULT '{402,422}',
                                 retry outbox.backoff DEFAULT NULL, consumer name DEFAULT NULL)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    bell text := name || ' (notify)';
BEGIN
    PERFORM outbox._require(name, 'name'), outbox._require(destination, 'destination'),
            outbox._require(refusals, 'refusals');
    destination := outbox._admit_destination(destination);
    PERFORM saga._check_participant(name, destination, refusals, consumer);

    -- Only its step's timeout gives a command up.
    IF retry IS NULL THEN
        retry := outbox.backoff('250 ms', '30 s');
    END IF;
    retry := outbox.backoff(retry.first, retry.max, '1000 years');

    -- A notification is lost on a listener that is away, and any role may listen.
    -- So it only rings a bell, and the command waits to be pulled.
    IF destination.kind = 'notify' THEN
        PERFORM outbox._subscribe(bell, name, name || '.*', destination, NULL, NULL, retry, false);
        destination := outbox.pull();
    ELSE
        PERFORM outbox.unsubscribe(bell, discard => true)
        FROM outbox.subscription s WHERE s.name = bell AND s.address = name;
    END IF;

    IF destination.kind = 'pull' THEN
        destination := outbox.pull(coalesce(
            consumer, (destination.options ->> 'consumer')::name,
            (SELECT s.options ->> 'consumer' FROM outbox.subscription s WHERE s.name = name)::name,
            pg_get_userbyid(outbox._caller())));
    END IF;
    destination.options := destination.options || jsonb_build_object(
        'refusals', ARRAY(SELECT DISTINCT status FROM unnest(refusals) status ORDER BY 1));
    PERFORM outbox._subscribe(name, name, name || '.*', destination, NULL, NULL, retry, false);
END
$$;
COMMENT ON FUNCTION saga.participant IS
    'Says where the commands for a service go. Run again, it updates the participant.';
