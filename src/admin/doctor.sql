
-- Findings go to roles that may only monitor, so none quotes a payload, an
-- option of a destination, or an error, which could hold either.
--
-- A fix is a script for psql, a statement to a line.  No name goes into its
-- comments, where a line break would end the quoting.
CREATE TYPE outbox._finding AS (severity text, problem text, fix text);

CREATE FUNCTION outbox._library_version() RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_library_version';

-- As the struct in census.h.
CREATE FUNCTION outbox._workers(OUT preloaded boolean, OUT workers int, OUT starved boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_workers';

DO $$
BEGIN
    IF NOT (outbox._workers()).preloaded THEN
        RAISE WARNING 'outbox_saga is not preloaded, so messages and sagas will wait'
            USING HINT = 'Add it to shared_preload_libraries, and restart the server.';
    END IF;
END
$$;

-- The topics of the received events near the end of the log that no subscription wants.
CREATE FUNCTION outbox._unwanted_events() RETURNS SETOF text
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_unwanted_events';

CREATE FUNCTION outbox._examine_version() RETURNS SETOF outbox._finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error',
           format('the extension is at version %s but its library at %s, so no worker runs',
                  extversion, library),
           CASE WHEN EXISTS (SELECT FROM pg_extension_update_paths('outbox_saga')
                             WHERE (source, target) = (extversion, library) AND path IS NOT NULL)
                THEN format('ALTER EXTENSION outbox_saga UPDATE TO %L;', library)
                ELSE '-- Install the files of the extension''s version, and restart the server.' END
    FROM pg_extension, outbox._library_version() library
    WHERE extname = 'outbox_saga' AND extversion <> library
$$;

-- What keeps the whole database from delivering.
CREATE FUNCTION outbox._examine_server() RETURNS SETOF outbox._finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    census record := outbox._workers();
    max_workers int := current_setting('outbox_saga.max_workers')::int;
    restart constant text := E'\n-- Then restart the server.';
    reload constant text := E'\nSELECT pg_reload_conf();';
BEGIN
    RETURN QUERY SELECT * FROM outbox._examine_version();

    -- ALTER SYSTEM takes the libraries one by one.
    RETURN QUERY
    SELECT 'error', 'the library is not preloaded, so messages and sagas wait',
           format('ALTER SYSTEM SET shared_preload_libraries = %s%L;', (
               SELECT string_agg(format('%L, ', coalesce(replace(m[1], '""', '"'), rtrim(m[2]))), '')
               FROM regexp_matches(current_setting('shared_preload_libraries'),
                                   '"((?:[^"]|"")+)"|([^,"[:space:]][^,]*)', 'g') m),
               'outbox_saga') || restart
    WHERE NOT census.preloaded;

    RETURN QUERY
    SELECT 'error', 'outbox_saga.enabled is off, so messages and sagas wait',
           E'-- Not on a clone of a production server.\n'
           'ALTER SYSTEM SET outbox_saga.enabled = on;' || reload
    WHERE NOT current_setting('outbox_saga.enabled')::boolean;

    -- Each kind of worker leaves one of max_workers to the other.
    RETURN QUERY
    SELECT CASE census.workers WHEN 0 THEN 'error' ELSE 'warning' END,
           CASE census.workers WHEN 0 THEN 'there is no worker slot, so messages and sagas wait'
                ELSE 'work has waited seconds for a worker slot' END,
           CASE WHEN max_workers > 0 AND census.workers >= greatest(max_workers - 1, 1)
                THEN format('ALTER SYSTEM SET outbox_saga.max_workers = %s;',
                            least(max_workers + 4, 1024)) || reload
                ELSE format(E'-- On standbys first.\nALTER SYSTEM SET max_worker_processes = %s;',
                            current_setting('max_worker_processes')::int + 8) || restart END
    WHERE census.starved;

    RETURN QUERY
    SELECT severity, problem, fix FROM (VALUES
        (1, 'warning', 'outbox.pause_all() has stopped all delivery and all sagas',
         'SELECT outbox.resume_all();'),
        (2, 'error', 'this database is a restored or cloned copy, and is held',
         E'-- Only if it is to take over from the original.\nSELECT outbox.resume_all();'))
        halt (state, severity, problem, fix)
    WHERE state = outbox._halt_state();

    -- The setting may start with how many of its standbys must answer.
    RETURN QUERY
    SELECT 'error', format('nothing is sent for lack of synchronous standbys: %s of %s are there',
                           present, needed),
           E'-- Attach a standby if you can: after this, a failover may lose what was sent.\n'
           'ALTER SYSTEM SET synchronous_standby_names = '''';' || reload
    FROM current_setting('synchronous_standby_names') names,
         coalesce(substring(names FROM '(?i)^ *(?:any|first)? *([0-9]+) *[(]')::int, 1) needed,
         (SELECT count(*) FROM pg_stat_replication
          WHERE sync_state IN ('sync', 'quorum')) standbys (present)
    WHERE names <> '' AND present < needed AND NOT pg_is_in_recovery()
      AND current_setting('max_wal_senders')::int > 0;

    -- A prepared transaction's locks have no pid.  A young one may be in its normal course.
    RETURN QUERY
    SELECT CASE WHEN x.prepared < clock_timestamp() - interval '10 s' THEN 'error'
                ELSE 'warning' END,
           format('prepared transaction %L has published, and holds back all later messages', x.gid),
           format(E'-- Or ROLLBACK PREPARED: do as its transaction manager has decided.\n'
                  'COMMIT PREPARED %L;', x.gid)
    FROM pg_prepared_xacts x
    WHERE x.database = current_database() AND x.transaction IN (
        WITH held AS (SELECT * FROM pg_locks WHERE pid IS NULL)
        SELECT own.transactionid FROM held own JOIN held writing USING (virtualtransaction)
        WHERE writing.relation = 'outbox._commit_lock'::regclass);
END
$$;

CREATE FUNCTION outbox._examine_subscriptions() RETURNS SETOF outbox._finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT f.severity, format('subscription "%s" %s', s.name, f.problem), format(f.fix, s.name, cutoff)
    FROM outbox.subscription s
    CROSS JOIN outbox._status(s.id) t
    CROSS JOIN greatest(current_setting('outbox_saga.log_retention')::interval, '2 s') retention
    CROSS JOIN LATERAL (SELECT to_jsonb(clock_timestamp() - retention) #>> '{}') c (cutoff)
    CROSS JOIN LATERAL (VALUES
        (s.paused, 'warning', 'is paused', 'SELECT outbox.resume(%L);'),
        (t.state = 'unavailable', 'error', 'cannot reach its destination',
         E'-- outbox.status has the error. Once the destination is back, this tries it at once.\n'
         'SELECT outbox.resume(%L);'),
        (t.state = 'overwhelmed', 'error', 'has so many failing keys that it takes no new messages',
         E'-- Mend the cause first: see outbox.failures.\nSELECT outbox.redeliver(%L);'),
        (t.dead > 0, 'error', format('has dead letters: %s', t.dead),
         E'-- Mend the cause first: see outbox.failures.\nSELECT outbox.redeliver(%L);'),
        -- The oldest message may be aside, where it pins nothing.
        (CASE WHEN t.oldest_age > retention
              THEN (outbox._backlog(s.id)).oldest < cutoff::timestamptz END,
         'warning', format('pins the log past its retention: %s', pg_size_pretty(t.retained_bytes)),
         E'-- Let it catch up if you can: this gives up its old messages for good.\n'
         'SELECT outbox.discard_before(%L, %L);')) f (applies, severity, problem, fix)
    WHERE f.applies
$$;

-- The routines of handlers, and of each saga's latest version.
CREATE FUNCTION outbox._examine_routines() RETURNS SETOF outbox._finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH need (who, signature, role, afterwards) AS (
        SELECT format('subscription "%s"', name), (options ->> 'routine') || '(outbox.message)',
               options ->> 'run_as', format(E'\nSELECT outbox.redeliver(%L);', name)
        FROM outbox.subscription WHERE kind = 'handler'
        UNION
        SELECT format('saga "%s"', d.name), (a ->> 'routine') || '(jsonb)', a ->> 'role', ''
        FROM (SELECT DISTINCT ON (name) id, name FROM saga.definition ORDER BY name, version DESC) d
        JOIN saga.definition_step s ON s.definition = d.id
        CROSS JOIN unnest(ARRAY[s.action, s.compensation]) a
        WHERE a ? 'routine')
    SELECT DISTINCT 'error', format('%s needs %s', n.who, f.problem), f.fix || n.afterwards
    FROM need n
    LEFT JOIN pg_proc p ON p.oid = to_regprocedure(n.signature)
    LEFT JOIN pg_roles r ON r.rolname = n.role
    LEFT JOIN pg_roles owner ON owner.oid = p.proowner
    CROSS JOIN LATERAL (VALUES
        (p.oid IS NULL, format('routine %s, which does not exist', n.signature),
         format(E'CREATE FUNCTION %1$s RETURNS <its definition>;\nALTER FUNCTION %1$s OWNER TO %2$I;',
                n.signature, n.role)),
        (r.oid IS NULL, format('role "%s", which does not exist', n.role),
         format(E'-- It also needs the privileges that the code uses.\nCREATE ROLE %I LOGIN;', n.role)
         || CASE WHEN NOT owner.rolsuper THEN format(E'\nGRANT %I TO %I;', n.role, owner.rolname)
                 ELSE '' END),
        (NOT outbox._can_act_as(p.proowner, r.oid),
         format('routine %s, whose owner "%s" cannot act as role "%s"',
                n.signature, owner.rolname, n.role),
         format(E'-- Read its code first. Or declare it again, to have it run as its new owner.\n'
                'ALTER ROUTINE %s OWNER TO %I;', n.signature, n.role)),
        (NOT r.rolcanlogin, format('role "%s", which may not log in', n.role),
         format('ALTER ROLE %I LOGIN;', n.role)),
        (NOT has_database_privilege(r.oid, current_database(), 'CONNECT'),
         format('role "%s", which may not connect to this database', n.role),
         format('GRANT CONNECT ON DATABASE %I TO %I;', current_database(), n.role)),
        (NOT (has_function_privilege(r.oid, p.oid, 'EXECUTE')
              AND has_schema_privilege(r.oid, p.pronamespace, 'USAGE')),
         format('routine %s, which role "%s" may not execute', n.signature, n.role),
         format(E'GRANT USAGE ON SCHEMA %1$s TO %3$I;\nGRANT EXECUTE ON ROUTINE %2$s TO %3$I;',
                p.pronamespace::regnamespace, n.signature, n.role))) f (applies, problem, fix)
    WHERE f.applies
$$;

CREATE FUNCTION outbox._examine_sagas() RETURNS SETOF outbox._finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', format('saga "%s" has stuck instances: %s', name, count(*)),
           format(E'-- Mend the cause first: see saga.instances.\n'
                  'SELECT saga.retry(id) FROM saga.instances WHERE name = %L AND status = %L;',
                  name, status)
    FROM saga.instances WHERE status = 'stuck' GROUP BY name, status
$$;

-- The new name must be free, or the fix would change a subscription.  No pattern
-- can spell a comma, or a space at its end.
CREATE FUNCTION outbox._examine_inbox() RETURNS SETOF outbox._finding
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'warning',
           format('nothing subscribes to received events of type "%s": %s of late', topic, count(*)),
           format(E'-- Or give a handler in place of pull.\n'
                  'SELECT outbox.subscribe(%L, %L, outbox.pull(), since => %L);',
                  (SELECT candidate
                   FROM unnest(ARRAY['', ' ' || gen_random_uuid()]) suffix,
                        concat(regexp_replace(left(topic, 50), '[[:space:][:cntrl:]]', '_', 'g'),
                               suffix) candidate
                   WHERE NOT EXISTS (SELECT FROM outbox.subscription WHERE name = candidate)
                   ORDER BY suffix LIMIT 1),
                  regexp_replace(topic, ',|^ | $', '*', 'g'), '-infinity')
    FROM outbox._unwanted_events() topic
    GROUP BY topic ORDER BY count(*) DESC, topic LIMIT 100
$$;

CREATE FUNCTION outbox.doctor() RETURNS TABLE (severity text, problem text, fix text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM outbox._examine_server() ORDER BY 1, 2;

    -- A library of another version may not understand the tables.
    IF EXISTS (SELECT FROM outbox._examine_version()) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT * FROM outbox._examine_routines()
    UNION ALL SELECT * FROM outbox._examine_subscriptions()
    UNION ALL SELECT * FROM outbox._examine_sagas()
    UNION ALL SELECT * FROM outbox._examine_inbox()
    ORDER BY 1, 2;
END
$$;
COMMENT ON FUNCTION outbox.doctor IS
    'What is wrong, and the statements that mend it. No rows when all is well.';
