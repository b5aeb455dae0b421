-- Fails if plpgsql_check finds anything in one of the extension's PL/pgSQL routines.
\set ON_ERROR_STOP on

DO $$
DECLARE
    findings text;
BEGIN
    WITH routine AS MATERIALIZED (
        SELECT p.oid, p.prorettype
        FROM pg_proc p
        JOIN pg_language l ON l.oid = p.prolang AND l.lanname = 'plpgsql'
        JOIN pg_depend d ON d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
        JOIN pg_extension e ON e.oid = d.refobjid AND e.extname = 'outbox_saga'
    )
    SELECT string_agg(format('%s, line %s: %s: %s', r.oid::regprocedure, c.lineno, c.level,
                             concat_ws('; ', c.message, c.detail, c.hint)),
                      E'\n' ORDER BY r.oid, c.lineno)
    INTO findings
    FROM routine r
    -- A trigger function is checked against each table that has it, or else against any table.
    LEFT JOIN pg_trigger t ON t.tgfoid = r.oid
    CROSS JOIN plpgsql_check_function_tb(
        r.oid,
        relid => CASE r.prorettype WHEN 'trigger'::regtype THEN coalesce(t.tgrelid, 'pg_am'::regclass)
                                   ELSE 0 END,
        oldtable => t.tgoldtable, newtable => t.tgnewtable,
        fatal_errors => false, extra_warnings => true) c;

    IF findings IS NOT NULL THEN
        RAISE EXCEPTION E'plpgsql_check found:\n%', findings;
    END IF;
END
$$;
