
-- Abilities are ordinary grants, so dumps, DROP OWNED and role membership need no help.
--
-- They overlap, so the grants do not tell which of them a role was given.  That is
-- recorded as one more grant: SELECT on the ability's column of this empty table.
CREATE TABLE outbox.ability (publish boolean, consume boolean, saga boolean, monitor boolean,
                             admin boolean);

CREATE VIEW outbox.abilities AS
SELECT pg_catalog.pg_get_userbyid(granted.grantee) AS role, a.attname::text COLLATE "default" AS ability
FROM pg_catalog.pg_attribute a CROSS JOIN pg_catalog.aclexplode(a.attacl) granted
WHERE a.attrelid = 'outbox.ability'::regclass;
COMMENT ON VIEW outbox.abilities IS 'What outbox.allow() has given to which role.';

-- The routines, views and types of each ability.  A name covers all its overloads, and
-- an internal one is here if a view or routine calls it as the user.
CREATE FUNCTION outbox._ability_objects() RETURNS TABLE (ability text, name text, columns text)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ability, unnest(names::text[]), NULL FROM (VALUES
        ('publish', '{outbox.publish, outbox.cancel, outbox.pending, outbox.wait, outbox.message,
                      inbox.receive, inbox.verify}'),
        ('consume', '{outbox.poll, outbox.poll_json, outbox.ack, outbox.nack, outbox.read,
                      outbox.message, outbox.messages, outbox.trace, outbox.trace_entry,
                      inbox.receive, inbox.verify, inbox.once}'),
        ('saga', '{saga.define, saga.step, saga.parallel, saga.action, saga.call, saga.command,
                   saga.expect, saga.sleep, outbox.backoff, saga.start, saga.find, saga.wait,
                   saga.run, saga.current, saga.reply, saga.signal, saga.cancel, saga.serve,
                   saga.execute, saga.admit, saga.record, saga.forget, saga.instances,
                   saga.history, saga.locks, saga.definitions, saga.diagram}'),
        ('monitor', '{outbox.status, outbox._status, outbox._parse, outbox.deliveries, outbox.wait,
                      outbox.doctor, outbox.metrics, outbox.abilities, saga.definitions,
                      saga.diagram}'),
        ('admin', '{outbox.allow, outbox.disallow, outbox.capture, outbox.uncapture, outbox.adopt,
                    outbox.subscribe, outbox.unsubscribe, outbox.destination, outbox.http,
                    outbox.notify, outbox.postgres, outbox.kafka, outbox.rabbitmq, outbox.pull,
                    outbox.handler,
                    outbox._resolve_handler, outbox._admit_handler, outbox.failures, outbox.pause,
                    outbox.resume, outbox.pause_all, outbox.resume_all, outbox.redeliver,
                    outbox.discard, outbox.discard_before, outbox.replay, outbox.erase,
                    outbox.maintain, outbox._maintain_step, outbox.schedule,
                    outbox.schedule_maintain, outbox.unschedule, saga.schedule, saga.participant,
                    saga.retry, saga.resolve, saga.erase}')) listed (ability, names)
    UNION ALL
    -- Keys, data and errors may all hold what users wrote.
    VALUES ('monitor', 'outbox.failures',
            'subscription, id, topic, state, attempts, next_attempt_at, seq'),
           ('monitor', 'saga.instances', 'id, name, version, status, step, started_at, updated_at'),
           ('monitor', 'saga.history',
            'instance, name, number, step, phase, attempt, outcome, sqlstate, started_at, finished_at')
$$;

-- What stands between GRANT and TO, for some abilities.
CREATE FUNCTION outbox._ability_privileges(abilities text[]) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH object AS (
        SELECT DISTINCT name, columns, to_regclass(name) AS relation,
               split_part(name, '.', 1)::regnamespace AS schema, split_part(name, '.', 2) AS bare
        FROM outbox._ability_objects() WHERE ability = ANY (abilities) OR 'admin' = ANY (abilities))
    SELECT format('SELECT (%I) ON outbox.ability', ability) FROM unnest(abilities) ability
    UNION
    SELECT format('USAGE ON SCHEMA %s', schema) FROM object
    UNION
    SELECT format('EXECUTE ON ROUTINE %s', p.oid::regprocedure)
    FROM object JOIN pg_proc p ON p.proname = bare AND p.pronamespace = schema
    UNION
    SELECT CASE c.relkind WHEN 'c' THEN 'USAGE ON TYPE ' || name
                          WHEN 'v' THEN concat('SELECT ', '(' || columns || ') ', 'ON ', name) END
    FROM object JOIN pg_class c ON c.oid = relation AND c.relkind IN ('c', 'v')
    UNION
    -- For pg_dump.
    SELECT format('SELECT ON %s', dumped::regclass) FROM pg_extension, unnest(extconfig) dumped
    WHERE extname = 'outbox_saga' AND 'admin' = ANY (abilities)
$$;

CREATE FUNCTION outbox._change_abilities(role name, abilities text[], give boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    grantee regrole := (SELECT oid FROM pg_roles WHERE rolname = role);
    named text[] := ARRAY(SELECT lower(btrim(a) COLLATE "C") FROM unnest(abilities) a);
    unknown text;
    privilege text;
BEGIN
    PERFORM outbox._require(role, 'role'), outbox._require(abilities, 'abilities');
    -- As a regrole, a number would be taken for an OID, and "-" for PUBLIC.
    IF grantee IS NULL AND role !~ '^(-|[0-9]+)$' THEN
        grantee := to_regrole(role);
    END IF;
    IF grantee IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('role "%s" does not exist', role),
            HINT = 'Name a role, which may be a group. PUBLIC cannot have an ability.';
    END IF;
    SELECT a INTO unknown FROM unnest(named) a
    WHERE NOT EXISTS (SELECT FROM outbox._ability_objects() o WHERE o.ability = a);
    IF FOUND OR named = '{}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid ability %L', unknown),
            HINT = 'Give "publish", "consume", "saga", "monitor" or "admin", each as an argument.';
    END IF;

    -- Of two concurrent grants on one object, one would fail.
    LOCK outbox.ability IN EXCLUSIVE MODE;

    -- What is revoked here may belong to another ability too, and is then granted again.
    IF NOT give THEN
        named := ARRAY(SELECT a.ability FROM outbox.abilities a
                       WHERE a.role = pg_get_userbyid(grantee) AND a.ability = ANY (named));
        FOR privilege IN SELECT outbox._ability_privileges(named) LOOP
            EXECUTE format('REVOKE %s FROM %s', privilege, grantee);
        END LOOP;
        named := ARRAY(SELECT a.ability FROM outbox.abilities a
                       WHERE a.role = pg_get_userbyid(grantee));
    END IF;
    FOR privilege IN SELECT outbox._ability_privileges(named) LOOP
        EXECUTE format('GRANT %s TO %s', privilege, grantee);
    END LOOP;
END
$$;

CREATE FUNCTION outbox.allow(role name, VARIADIC abilities text[]) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._change_abilities(role, abilities, give => true)
$$;
COMMENT ON FUNCTION outbox.allow IS
    'Grants a role what a job needs: "publish", "consume", "saga", "monitor" or "admin".';

CREATE FUNCTION outbox.disallow(role name, VARIADIC abilities text[]) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._change_abilities(role, abilities, give => false)
$$;
COMMENT ON FUNCTION outbox.disallow IS
    'Takes back abilities that outbox.allow() gave. The role keeps its others.';
