
-- Raises unless there is such a subscription.
CREATE FUNCTION outbox._subscription_id(name text) RETURNS int
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'outbox_subscription_id';

CREATE FUNCTION outbox._lock_subscription(id int) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_lock_subscription';

-- Raises if this transaction's snapshot is older than the subscription's row.
CREATE FUNCTION outbox._lock_row(locked int, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM outbox.subscription WHERE id = locked FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE serialization_failure USING
            MESSAGE = format('subscription "%s" was changed concurrently', name),
            HINT = 'Run the transaction again.';
    END IF;
END
$$;

-- Takes a subscription for a command: waits for those who are settling its
-- messages, and has the relay start over afterwards, with its breaker closed.
CREATE FUNCTION outbox._take_subscription(name text) RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    taken int := outbox._subscription_id(name);
BEGIN
    PERFORM outbox._lock_subscription(taken);
    PERFORM outbox._lock_row(taken, name);
    UPDATE outbox.subscription SET revision = revision + 1 WHERE id = taken;
    DELETE FROM outbox.outage WHERE subscription = taken;
    RETURN taken;
END
$$;

-- The position after which a subscription is owed the messages from "since" on.
-- Retention stands still until this transaction ends, so it stays in the log.
CREATE FUNCTION outbox._pin_position(since timestamptz) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    LOCK outbox.segment IN ROW EXCLUSIVE MODE;
    RETURN coalesce(outbox._position_before(since), outbox._last_drawn());
END
$$;

CREATE FUNCTION outbox._start_now(subscription int) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_start_now';

-- Deferred to the commit, which draws this transaction's own positions right after.
CREATE FUNCTION outbox._fix_start() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM outbox.starting WHERE subscription = NEW.subscription;
    IF FOUND THEN
        PERFORM outbox._start_now(NEW.subscription);
    END IF;
    RETURN NULL;
END
$$;
CREATE CONSTRAINT TRIGGER fix_start AFTER INSERT ON outbox.starting
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION outbox._fix_start();
ALTER TABLE outbox.starting ENABLE ALWAYS TRIGGER fix_start;

-- Likewise for the position at which a new filter takes over.
CREATE FUNCTION outbox._fix_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE outbox.subscription SET former[cardinality(former)].through = outbox._last_drawn()
    WHERE id = NEW.id;
    RETURN NULL;
END
$$;
CREATE CONSTRAINT TRIGGER fix_change AFTER UPDATE OF topics, match, forward ON outbox.subscription
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
WHEN (cardinality(NEW.former) > cardinality(OLD.former)) EXECUTE FUNCTION outbox._fix_change();
ALTER TABLE outbox.subscription ENABLE ALWAYS TRIGGER fix_change;

-- Forgets the former filters of whose time nothing is unsettled.
CREATE FUNCTION outbox._forget_filters(taken int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settled bigint := outbox._settled_through(taken, outbox._catch_up(taken, outbox._head()));
BEGIN
    UPDATE outbox.subscription
    SET former = ARRAY(SELECT f FROM unnest(former) f WHERE (f.through <= settled) IS NOT TRUE)
    WHERE id = taken AND (former[1]).through <= settled;
END
$$;

-- The type is a plain composite, so a value need not have come from a constructor.
CREATE FUNCTION outbox._admit_destination(destination outbox.destination)
RETURNS outbox.destination
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE destination.kind
        WHEN 'pull' THEN outbox.pull(destination.options ->> 'consumer')
        WHEN 'handler' THEN outbox._admit_handler(destination.options)
        WHEN 'postgres' THEN outbox._admit_postgres(destination.options)
        ELSE outbox._checked((destination.kind, outbox._with_declarer(destination.options)))
    END;
END
$$;

-- Creates or updates a subscription, from arguments that have been checked.
CREATE FUNCTION outbox._subscribe(name text, address text, topics text,
                                  destination outbox.destination, attributes text,
                                  since timestamptz, retry outbox.backoff, forward boolean)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    created int;
    taken int;
BEGIN
    INSERT INTO outbox.subscription AS s (name, address, topics, match, kind, options, retry,
                                          forward)
    VALUES (name, address, topics, attributes, destination.kind, destination.options, retry,
            forward)
    ON CONFLICT ON CONSTRAINT subscription_name_key DO NOTHING
    RETURNING s.id INTO created;

    IF created IS NOT NULL THEN
        INSERT INTO outbox.progress
        SELECT created, start, ARRAY[0, start] FROM outbox._pin_position(since) start;
        INSERT INTO outbox.starting SELECT created WHERE since IS NULL;
    ELSIF EXISTS (SELECT FROM outbox.subscription s
                  WHERE s.name = name AND s.address IS DISTINCT FROM address) THEN
        RAISE duplicate_object USING
            MESSAGE = format('the name "%s" is taken by a %s', name,
                             CASE WHEN address IS NULL THEN 'participant' ELSE 'subscription' END),
            HINT = 'Subscriptions and the participants of sagas share their names. Choose another.';
    ELSIF NOT EXISTS (
        SELECT FROM outbox.subscription s
        WHERE s.name = name
          AND (s.topics, s.match, s.kind, s.options, s.retry, s.forward) IS NOT DISTINCT FROM
              (topics, attributes, destination.kind, destination.options, retry, forward))
    THEN
        taken := outbox._take_subscription(name);
        PERFORM outbox._forget_filters(taken);
        SET CONSTRAINTS outbox.fix_change DEFERRED;

        -- A filter that this transaction has set was never in force.
        UPDATE outbox.subscription s
        SET (topics, match, kind, options, retry, forward) =
            (topics, attributes, destination.kind, destination.options, retry, forward),
            former = CASE
                WHEN (s.topics, s.match, s.forward) IS DISTINCT FROM (topics, attributes, forward)
                     AND NOT EXISTS (SELECT FROM unnest(s.former) f WHERE f.through IS NULL)
                THEN s.former || (s.topics, s.match, s.forward, NULL, NULL)::outbox._former_filter
                ELSE s.former END
        WHERE s.id = taken;
    END IF;
END
$$;

CREATE FUNCTION outbox._do_subscribe(name text, topics text, destination outbox.destination,
                                     match jsonb, since timestamptz, retry outbox.backoff,
                                     forward boolean)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    attributes text := outbox._attributes(match);
BEGIN
    PERFORM outbox._require(name, 'name'), outbox._require(topics, 'topics'),
            outbox._require(destination, 'destination'), outbox._require(retry, 'retry'),
            outbox._require(forward, 'forward'), outbox._check_topics(topics);
    IF name !~ E'^\\S([^[:cntrl:]]*\\S)?$' OR octet_length(name) > 255 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid subscription name "%s"', left(name, 255)),
            HINT = 'Give 1 to 255 bytes, with no control character and no space at either end.';
    END IF;
    IF match @? '$.* ? (@ == null)' THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('match %s asks for a null attribute', match),
            HINT = 'Give each attribute the value that it must have.';
    END IF;
    destination := outbox._admit_destination(destination);
    forward := forward OR destination.kind IN ('pull', 'handler', 'notify');
    retry := outbox.backoff(retry.first, retry.max, retry.give_up_after);
    PERFORM outbox._subscribe(name, NULL, topics, destination, attributes, since, retry, forward);
END
$$;

CREATE FUNCTION outbox.subscribe(name text, topics text, destination outbox.destination,
                                 match jsonb DEFAULT NULL, since timestamptz DEFAULT NULL,
                                 retry outbox.backoff DEFAULT outbox.backoff(),
                                 forward boolean DEFAULT false)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf_discreetly';
COMMENT ON FUNCTION outbox.subscribe(text, text, outbox.destination, jsonb, timestamptz,
                                     outbox.backoff, boolean) IS
    'Delivers the messages of some topics to a destination. Run again, it updates the subscription.';

CREATE FUNCTION outbox.subscribe(name text, topics text, destination text,
                                 match jsonb DEFAULT NULL, since timestamptz DEFAULT NULL,
                                 retry outbox.backoff DEFAULT outbox.backoff(),
                                 forward boolean DEFAULT false)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._refuse_destination(destination)
$$;
COMMENT ON FUNCTION outbox.subscribe(text, text, text, jsonb, timestamptz,
                                     outbox.backoff, boolean) IS
    'Refuses a destination that is a string, and says how to make one.';

-- For the relay, which must not wait for a row: a pause that it misses, it asks for again.
CREATE FUNCTION outbox._report_outage(id int, error text, gone boolean) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM outbox.outage o
    WHERE subscription = id AND o.error IS DISTINCT FROM _report_outage.error;
    INSERT INTO outbox.outage SELECT id, error WHERE error IS NOT NULL ON CONFLICT DO NOTHING;
    UPDATE outbox.subscription s SET paused = true, revision = revision + 1
    WHERE s.id = (SELECT l.id FROM outbox.subscription l WHERE l.id = _report_outage.id AND gone
                  FOR NO KEY UPDATE SKIP LOCKED);
$$;
