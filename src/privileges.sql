
-- Only outbox.allow() gives anything.  PUBLIC loses the routines and types that it may use
-- by default, and every role what the installing role's default privileges have given it.
DO $$
DECLARE
    grantees text := (
        SELECT pg_catalog.string_agg(DISTINCT name, ', ') FROM (
            SELECT 'PUBLIC' AS name
            UNION ALL
            SELECT grantee::regrole::text
            FROM pg_catalog.pg_default_acl, pg_catalog.aclexplode(defaclacl)
            WHERE pg_catalog.pg_get_userbyid(defaclrole) = current_user
              AND grantee NOT IN (0, defaclrole)) given);
    objects text;
BEGIN
    FOR objects IN
        SELECT kind || ' outbox, inbox, saga'
        FROM pg_catalog.unnest(ARRAY['SCHEMA', 'ALL ROUTINES IN SCHEMA', 'ALL TABLES IN SCHEMA',
                                     'ALL SEQUENCES IN SCHEMA']) kind
        UNION ALL
        SELECT 'TYPE ' || reltype::regtype::text FROM pg_catalog.pg_class
        WHERE relkind = 'c' AND relnamespace = ANY ('{outbox, inbox, saga}'::regnamespace[])
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s', objects, grantees);
    END LOOP;
END
$$;
