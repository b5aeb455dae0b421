
-- A copy of a database may be staging, and a restore loads it table by table.
-- So its workers hold still until outbox.resume_all().
--
-- A clone from a template is known by outbox.home, which names another
-- database.  A restore is known by its inserts: the extension fills the tables
-- below from C, which fires no trigger.  Each of them raises the flag in the
-- transaction that loads it, so no worker ever sees its rows without.  A restore
-- with --disable-triggers is known by outbox.home too: it names another installation.

CREATE FUNCTION outbox._note_restore() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_rows boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (SELECT FROM %s)', TG_RELID::regclass) INTO has_rows;
    INSERT INTO outbox.halt SELECT 'copy' WHERE has_rows ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;

-- Until something is declared, a copy could do no harm: a template may hold the bare extension.
CREATE FUNCTION outbox._note_home() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO outbox.home
    SELECT oid, id FROM pg_database, outbox.installation
    WHERE datname = current_database() AND NOT EXISTS (SELECT FROM outbox.home);
    RETURN NULL;
END
$$;

DO $$
DECLARE
    rel regclass;
BEGIN
    FOR rel IN SELECT outbox._segment_table(n) FROM pg_catalog.generate_series(0, 7) n
               UNION ALL
               SELECT pg_catalog.unnest(
                   '{outbox.home, outbox.delayed, outbox.aside, saga.instance, saga.queue}'::regclass[])
    LOOP
        EXECUTE pg_catalog.format(
            'CREATE TRIGGER note_restore AFTER INSERT ON %1$s FOR EACH STATEMENT '
            'WHEN (pg_catalog.pg_trigger_depth() = 0) EXECUTE FUNCTION outbox._note_restore(); '
            'ALTER TABLE %1$s ENABLE ALWAYS TRIGGER note_restore', rel);
    END LOOP;
    FOREACH rel IN ARRAY '{outbox.subscription, saga.definition}'::regclass[] LOOP
        EXECUTE pg_catalog.format(
            'CREATE TRIGGER note_home AFTER INSERT ON %1$s FOR EACH ROW '
            'EXECUTE FUNCTION outbox._note_home(); '
            'ALTER TABLE %1$s ENABLE ALWAYS TRIGGER note_home', rel);
    END LOOP;
END
$$;
