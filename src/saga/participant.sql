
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

-- The second subscription of a participant that listens.
CREATE FUNCTION saga._drop_bell(participant text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.unsubscribe(name, discard => true)
    FROM outbox.subscription WHERE address = participant AND name <> address
$$;

CREATE FUNCTION saga._do_participant(name text, destination outbox.destination, refusals int[],
                                     retry outbox.backoff, consumer name)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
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
        PERFORM outbox._subscribe(name || ' (notify)', name, name || '.*', destination, NULL, NULL,
                                  retry, false);
        destination := outbox.pull();
    ELSE
        PERFORM saga._drop_bell(name);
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

CREATE FUNCTION saga.participant(name text, destination outbox.destination,
                                 refusals int[] DEFAULT '{402,422}',
                                 retry outbox.backoff DEFAULT NULL, consumer name DEFAULT NULL)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf_discreetly';
COMMENT ON FUNCTION saga.participant(text, outbox.destination, int[], outbox.backoff, name) IS
    'Says where the commands for a service go. Run again, it updates the participant.';

CREATE FUNCTION saga.participant(name text, destination text,
                                 refusals int[] DEFAULT '{402,422}',
                                 retry outbox.backoff DEFAULT NULL, consumer name DEFAULT NULL)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._refuse_destination(destination)
$$;
COMMENT ON FUNCTION saga.participant(text, text, int[], outbox.backoff, name) IS
    'Refuses a destination that is a string, and says how to make one.';

-- outbox.unsubscribe() drops a participant, once no saga can send it another command.
CREATE FUNCTION saga._drop_participant() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    needing record;
BEGIN
    SELECT d.name, d.version INTO needing
    FROM saga.definition d
    WHERE d.id IN (SELECT definition FROM saga.definition_step
                   WHERE OLD.name IN (action ->> 'participant', compensation ->> 'participant'))
      AND (d.version = (SELECT max(version) FROM saga.definition WHERE name = d.name)
           OR d.id IN (SELECT definition FROM saga.instance
                       WHERE status NOT IN ('completed', 'compensated')))
    ORDER BY 1, 2 LIMIT 1;
    IF FOUND THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot drop participant "%s", since version %s of saga "%s" needs it',
                             OLD.name, needing.version, needing.name),
            HINT = 'Define the saga without it, and let the instances of older versions end.';
    END IF;
    PERFORM saga._drop_bell(OLD.name);
    RETURN NULL;
END
$$;
CREATE TRIGGER drop_participant AFTER DELETE ON outbox.subscription
FOR EACH ROW WHEN (OLD.name = OLD.address) EXECUTE FUNCTION saga._drop_participant();
ALTER TABLE outbox.subscription ENABLE ALWAYS TRIGGER drop_participant;
