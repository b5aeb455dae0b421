-- PUBLIC gets nothing.  Functions are the only objects that it may use by default.
DO $$
DECLARE
    name text;
BEGIN
    FOR name IN SELECT nspname FROM pg_catalog.pg_depend JOIN pg_catalog.pg_namespace ON oid = objid
                WHERE classid = 'pg_catalog.pg_namespace'::regclass AND deptype = 'e'
                  AND refobjid = (SELECT oid FROM pg_catalog.pg_extension WHERE extname = 'outbox_saga')
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON ALL ROUTINES IN SCHEMA %I FROM PUBLIC', name);
    END LOOP;
END
$$;
