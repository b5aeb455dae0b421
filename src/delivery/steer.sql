
-- The C side of the commands below; steer.c says what each does.
CREATE FUNCTION outbox._redeliver(subscription int, id uuid) RETURNS bigint
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_redeliver';
CREATE FUNCTION outbox._discard(subscription int, id uuid) RETURNS boolean
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_discard';
CREATE FUNCTION outbox._discard_before(subscription int, before timestamptz) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_discard_before';
CREATE FUNCTION outbox._rewind(subscription int, seq bigint) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_rewind';
CREATE FUNCTION outbox._forget_ledger(subscription int) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_forget_ledger';
CREATE FUNCTION outbox._catch_up(subscription int, target bigint) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_catch_up';
CREATE FUNCTION outbox._settled_through(subscription int, cursor bigint) RETURNS bigint
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_settled_through';
CREATE FUNCTION outbox._confirm_departure(subscription int) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_confirm_departure';

CREATE FUNCTION outbox.pause(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stopped int := outbox._subscription_id(name);
BEGIN
    PERFORM outbox._lock_row(stopped, name);
    UPDATE outbox.subscription SET paused = true WHERE id = stopped AND NOT paused;
END
$$;
COMMENT ON FUNCTION outbox.pause IS 'Stops delivery to a subscription. Its messages wait.';

CREATE FUNCTION outbox.resume(name text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    resumed int := outbox._subscription_id(name);
BEGIN
    -- A relay that starts over probes at once.
    IF EXISTS (SELECT FROM outbox.outage WHERE subscription = resumed) THEN
        PERFORM outbox._take_subscription(name);
    END IF;
    PERFORM outbox._lock_row(resumed, name);
    UPDATE outbox.subscription SET paused = false WHERE id = resumed AND paused;
END
$$;
COMMENT ON FUNCTION outbox.resume IS
    'Undoes a pause, and has a destination that is unavailable tried again now.';

CREATE FUNCTION outbox.redeliver(name text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._redeliver(outbox._take_subscription(name), NULL)
$$;
COMMENT ON FUNCTION outbox.redeliver(text) IS
    'Tries all dead and retrying messages of a subscription afresh, now. Returns how many.';

CREATE FUNCTION outbox.redeliver(name text, id uuid) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox._require(id, 'id');
    IF outbox._redeliver(outbox._take_subscription(name), id) = 0 THEN
        RAISE undefined_object USING
            MESSAGE = format('message %s is not failing for subscription "%s"', id, name),
            HINT = 'See the view outbox.failures: a message that is waiting follows the one '
                   'before it. To send settled messages again, use outbox.replay().';
    END IF;
    RETURN 1;
END
$$;
COMMENT ON FUNCTION outbox.redeliver(text, uuid) IS
    'Tries one dead or retrying message afresh, now.';

CREATE FUNCTION outbox.discard(name text, id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox._require(id, 'id');
    IF NOT outbox._discard(outbox._take_subscription(name), id) THEN
        RAISE undefined_object USING
            MESSAGE = format('message %s is not unsettled for subscription "%s"', id, name),
            HINT = 'outbox.deliveries() says where a message stands.';
    END IF;
END
$$;
COMMENT ON FUNCTION outbox.discard IS
    'Gives up one unsettled message for a subscription, which frees its key.';

CREATE FUNCTION outbox.discard_before(name text, before timestamptz) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._require(before, 'before');
    SELECT outbox._discard_before(outbox._take_subscription(name), before);
$$;
COMMENT ON FUNCTION outbox.discard_before IS
    'Gives up a subscription''s messages that were committed before a time. Returns how many.';

CREATE FUNCTION outbox.replay(name text, since timestamptz) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    taken int := outbox._take_subscription(name);
    start bigint;
BEGIN
    PERFORM outbox._require(since, 'since');
    PERFORM outbox._forget_filters(taken);
    start := outbox._pin_position(since);
    PERFORM outbox._rewind(taken, start);
    UPDATE outbox.subscription
    SET replays = replays + 1,
        former = ARRAY(SELECT (f.topics, f.match, f.forward, f.through,
                               least(f.replayed_after, start))::outbox._former_filter
                       FROM unnest(former) f)
    WHERE id = taken;
    DELETE FROM outbox.starting WHERE subscription = taken;
END
$$;
COMMENT ON FUNCTION outbox.replay IS
    'Delivers again the retained messages that were committed from a time on.';

CREATE FUNCTION outbox.unsubscribe(name text, discard boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    taken int;
BEGIN
    PERFORM outbox._require(discard, 'discard');

    -- The relay may have delivered the last messages a moment ago, and cannot say so once we lock.
    IF NOT discard THEN
        PERFORM outbox.wait(name, '500 ms');
    END IF;
    taken := outbox._take_subscription(name);

    IF NOT discard THEN
        PERFORM outbox._confirm_departure(taken);
    END IF;
    PERFORM outbox._forget_ledger(taken);
    DELETE FROM outbox.subscription WHERE id = taken;
END
$$;
COMMENT ON FUNCTION outbox.unsubscribe IS
    'Removes a subscription. It refuses while messages are unsettled, unless told to discard them.';
