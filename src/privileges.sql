
-- PUBLIC gets nothing: not the routines and types that it may use by default, and
-- not what the installing role's default privileges would give it.
REVOKE ALL ON SCHEMA outbox, inbox, saga FROM PUBLIC;
REVOKE ALL ON ALL ROUTINES IN SCHEMA outbox, inbox, saga FROM PUBLIC;
REVOKE ALL ON ALL TABLES IN SCHEMA outbox, inbox, saga FROM PUBLIC;
REVOKE ALL ON ALL SEQUENCES IN SCHEMA outbox, inbox, saga FROM PUBLIC;
DO $$
DECLARE
    type regtype;
BEGIN
    FOR type IN SELECT reltype FROM pg_catalog.pg_class
                WHERE relkind = 'c' AND relnamespace = ANY ('{outbox, inbox, saga}'::regnamespace[])
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON TYPE %s FROM PUBLIC', type);
    END LOOP;
END
$$;
