
-- Whether every subscription is done with the log up to a position.
CREATE FUNCTION outbox._all_have_passed(seq bigint) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT EXISTS (
        SELECT FROM outbox.subscription s
        WHERE CASE WHEN EXISTS (SELECT FROM outbox.progress p
                                WHERE p.subscription = s.id AND p.high >= seq AND p.ranges[2] >= seq)
                   THEN false
                   ELSE outbox._catch_up(s.id, seq) < seq END)
$$;

-- One short piece of housekeeping, which waits for nobody.  False if there was
-- nothing to do, and NULL if another transaction was in the way.
CREATE FUNCTION outbox._maintain_step() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- An older snapshot could miss a new subscription.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'cannot maintain the log in a transaction that keeps its snapshot',
            HINT = 'Use CALL outbox.maintain().';
    END IF;
    IF outbox._halt_state() = 2 THEN
        RETURN false;
    END IF;
    -- Under a steady load, one job may always find work.  The array gives each its turn.
    RETURN outbox._turn_ring(current_setting('outbox_saga.log_retention')::interval,
                             'outbox._all_have_passed')
           OR true = ANY (ARRAY[outbox._summarize(), inbox._expire(), saga._expire(),
                                saga._trim_barrier()]);
END
$$;

-- A procedure that commits can have neither SECURITY DEFINER nor SET, so it runs under
-- a search_path that the database's owner may have chosen.
CREATE PROCEDURE outbox.maintain()
LANGUAGE plpgsql AS $$
DECLARE
    stepped boolean;
    naps int := 0;
BEGIN
    -- Under steady writes and a short retention there would always be another step.
    FOR step IN 1 .. 1000 LOOP
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        stepped := outbox._maintain_step();
        EXIT WHEN NOT stepped;
        CONTINUE WHEN stepped;

        -- To queue for a lock would hold up writers, so sit out short transactions.
        naps := naps OPERATOR(pg_catalog.+) 1;
        IF naps OPERATOR(pg_catalog.>) 100 THEN
            RAISE NOTICE 'some space is left for later, since another transaction may need it'
            USING HINT = 'Look for old transactions in pg_stat_activity and pg_prepared_xacts.';
            EXIT;
        END IF;
        PERFORM pg_catalog.pg_sleep(0.02);
    END LOOP;
END
$$;
COMMENT ON PROCEDURE outbox.maintain IS
    'Removes what is settled and past retention. The relay does this by itself, too.';
