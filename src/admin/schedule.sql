
-- When this transaction commits, runs a statement in another database, as a superuser.
CREATE FUNCTION outbox._run_in_database(database oid, statement text) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_run_in_database';

-- The statement that declares a job of the caller's or, with no command, removes it.
-- It stands alone, since pg_cron's database need not have this extension.
--
-- pg_cron's names are per role, not per database, and it cuts them at 63 bytes.
CREATE FUNCTION outbox._job_statement(job text, cron text, command text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('DO %L', format($block$
        DECLARE
            job text := %L; tag text := %L; cron text := %L; command text := %L;
            database text := %L; caller text := %L;
            existing record;
        BEGIN
            IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
                RAISE object_not_in_prerequisite_state USING
                    MESSAGE = format('extension "pg_cron" is not created in database "%%s"',
                                     current_database()),
                    HINT = 'Run CREATE EXTENSION pg_cron there.';
            END IF;
            SELECT j.jobid, j.jobname::text, j.schedule, j.command, j.username, r.oid AS role
            INTO existing FROM cron.job j LEFT JOIN pg_roles r ON r.rolname = j.username
            WHERE starts_with(j.jobname::text, tag);

            IF NOT pg_has_role(caller, existing.role, 'USAGE') THEN
                RAISE insufficient_privilege USING
                    MESSAGE = format('job "%%s" belongs to role "%%s"', job, existing.username),
                    HINT = 'Act as that role, or choose another name.';
            ELSIF command IS NULL AND NOT FOUND THEN
                RAISE undefined_object USING
                    MESSAGE = format('job "%%s" does not exist', job),
                    HINT = 'The table cron.job lists the jobs.';
            ELSIF command IS NULL OR existing.role IS NULL THEN
                DELETE FROM cron.job j WHERE j.jobid = existing.jobid;
            END IF;

            IF command IS NOT NULL AND existing.role IS NULL THEN
                PERFORM cron.schedule_in_database((tag || job)::name::text, cron, command,
                                                  database, caller);
            ELSIF (existing.schedule, existing.command) <> (cron, command) THEN
                PERFORM cron.alter_job(existing.jobid, cron, command);
            END IF;
        END$block$,
        job,
        format('outbox %s ', left(encode(sha256(convert_to(
            format('%I.%I', current_database(), job), 'UTF8')), 'hex'), 16)),
        cron, command, current_database(), pg_get_userbyid(outbox._caller())))
$$;

CREATE FUNCTION outbox._set_job(job text, cron text, command text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Unlike current_setting(), this does not show a mere placeholder.
    home text := (SELECT setting FROM pg_settings WHERE name = 'cron.database_name');
    statement text := outbox._job_statement(job, btrim(cron), command);
BEGIN
    PERFORM outbox._require(job, 'job');
    IF job !~ '[^[:space:]]' OR octet_length(job) > 255 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid job name "%s"', left(job, 255)),
            HINT = 'Give 1 to 255 bytes.';
    END IF;
    IF home IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'cannot schedule without pg_cron, which this server has not loaded',
            HINT = 'Install pg_cron, add it to shared_preload_libraries, restart the server, '
                   'and run CREATE EXTENSION pg_cron.';
    END IF;

    IF home = current_database() THEN
        EXECUTE statement;
        RETURN;
    END IF;
    PERFORM outbox._run_in_database(oid, statement) FROM pg_database WHERE datname = home;
    IF NOT FOUND THEN
        RAISE invalid_catalog_name USING
            MESSAGE = format('pg_cron''s database "%s" does not exist', home),
            HINT = 'Create it, or change cron.database_name.';
    END IF;
END
$$;

-- Refuses now what would fail each time that the job runs.  A "rehearse"d command
-- is run and undone, so it must be one that calls no code of a user's.
CREATE FUNCTION outbox._schedule(job text, cron text, routine regprocedure, command text,
                                 rehearse boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox._require(cron, 'cron');
    IF NOT has_function_privilege(outbox._caller(), routine, 'EXECUTE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s may not execute %s', outbox._caller(), routine),
            DETAIL = 'A job runs as the role that declares it.',
            HINT = 'Grant it EXECUTE on that routine.';
    END IF;
    IF rehearse THEN
        BEGIN
            EXECUTE command;
            RAISE transaction_rollback;
        EXCEPTION WHEN transaction_rollback THEN
            NULL;
        END;
    END IF;
    PERFORM outbox._set_job(job, cron, command);
END
$$;

CREATE FUNCTION outbox._do_schedule(job text, cron text, topic text, payload jsonb)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._schedule(
        job, cron, 'outbox.publish(text, jsonb, text, anycompatible, timestamptz)',
        format('SELECT outbox.publish(%L::pg_catalog.text, %L::pg_catalog.jsonb)', topic, payload),
        true)
$$;

CREATE FUNCTION outbox.schedule(job text, cron text, topic text, payload jsonb DEFAULT '{}')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf';
COMMENT ON FUNCTION outbox.schedule(text, text, text, jsonb) IS
    'Has pg_cron publish a message on a schedule, as the caller. Run again, it updates the job.';

CREATE FUNCTION outbox.schedule(job text, cron text, topic text, payload json)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.schedule(job, cron, topic, payload::jsonb)
$$;
COMMENT ON FUNCTION outbox.schedule(text, text, text, json) IS
    'Has pg_cron publish a message on a schedule, as the caller. Run again, it updates the job.';

CREATE FUNCTION outbox.schedule(job text, cron text, topic text, payload text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox.schedule(job, cron, topic, payload::jsonb)
$$;
COMMENT ON FUNCTION outbox.schedule(text, text, text, text) IS
    'Has pg_cron publish a message, given as JSON text, on a schedule, as the caller.';

CREATE FUNCTION saga._do_schedule(job text, cron text, name text, data jsonb)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._schedule(
        job, cron, 'saga.start(text, jsonb, text, text[])',
        format('SELECT saga.start(%L::pg_catalog.text, %L::pg_catalog.jsonb)', name, data), true)
$$;

CREATE FUNCTION saga.schedule(job text, cron text, name text, data jsonb DEFAULT '{}')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf';
COMMENT ON FUNCTION saga.schedule(text, text, text, jsonb) IS
    'Has pg_cron start a saga on a schedule, as the caller. Run again, it updates the job.';

CREATE FUNCTION saga.schedule(job text, cron text, name text, data json)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT saga.schedule(job, cron, name, data::jsonb)
$$;
COMMENT ON FUNCTION saga.schedule(text, text, text, json) IS
    'Has pg_cron start a saga on a schedule, as the caller. Run again, it updates the job.';

CREATE FUNCTION saga.schedule(job text, cron text, name text, data text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT saga.schedule(job, cron, name, data::jsonb)
$$;
COMMENT ON FUNCTION saga.schedule(text, text, text, text) IS
    'Has pg_cron start a saga, with its data given as JSON text, on a schedule, as the caller.';

CREATE FUNCTION outbox._do_schedule_maintain(cron text, job text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._schedule(job, cron, 'outbox.maintain()', 'CALL outbox.maintain()', false)
$$;

CREATE FUNCTION outbox.schedule_maintain(cron text, job text DEFAULT 'maintain')
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf';
COMMENT ON FUNCTION outbox.schedule_maintain IS
    'Has pg_cron call outbox.maintain() on a schedule, as the caller.';

CREATE FUNCTION outbox._do_unschedule(job text)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT outbox._set_job(job, NULL, NULL)
$$;

CREATE FUNCTION outbox.unschedule(job text)
RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf';
COMMENT ON FUNCTION outbox.unschedule IS
    'Removes a job made by outbox.schedule(), saga.schedule() or outbox.schedule_maintain().';
