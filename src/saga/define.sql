
-- A saga's name goes into topics, which bounds it.  Steps' names keep to the same rule.
CREATE FUNCTION saga._check_name(what text, name text) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox._require(name, 'name');
    IF octet_length(name) > 200 THEN
        RAISE name_too_long USING
            MESSAGE = format('%s name "%s..." is too long', what, left(name, 40)),
            HINT = 'Use at most 200 bytes.';
    ELSIF btrim(name) = '' OR name ~ E'[\\x01-\\x1f\\x7f]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid %s name %s', what, to_json(name)),
            HINT = 'Use printable characters, as in "create_order".';
    END IF;
END
$$;

CREATE FUNCTION saga._check_timeout(what text, name text, timeout interval) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF timeout <= '0' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('timeout %L of %s "%s" is not positive', timeout, what, name),
            HINT = 'Give an interval such as ''30 s'', or leave it out.';
    END IF;
END
$$;

CREATE FUNCTION saga._check_step(step saga.step) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM saga._check_name('step', step.name);
    PERFORM saga._check_timeout('step', step.name, step.timeout);
    PERFORM outbox._require(step.pivot, 'pivot');
    IF step.action IS NULL AND step.compensation IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('step "%s" has neither an action nor a compensation', step.name),
            HINT = 'Give it an action, such as saga.call(''orders.create_order'').';
    ELSIF step.pivot AND NOT step.compensation IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('pivot "%s" cannot have a compensation', step.name),
            DETAIL = 'A pivot that fails has had no effect, and one that succeeds is final.',
            HINT = 'Remove the compensation, or make a later step the pivot.';
    ELSIF step.result = '' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('result of step "%s" has an empty name', step.name),
            HINT = 'Name the member of the saga''s data to store it in, or leave it out.';
    ELSIF regexp_replace(step.only_if, E'"([^"\\\\]|\\\\.)*"', '""', 'g') LIKE '%$""%' THEN
        -- A jsonpath is printed with the names of its variables in quotes.
        RAISE invalid_parameter_value USING
            MESSAGE = format('condition %L of step "%s" has a variable', step.only_if, step.name),
            HINT = 'Refer to the saga''s data with a dot after the dollar sign, as in $.amount.';
    ELSIF step.timeout IS NULL AND 'expect' IN ((step.action).kind, (step.compensation).kind) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('step "%s" expects a signal but has no timeout', step.name),
            HINT = 'Say how long to wait, as in timeout => ''3 days''.';
    ELSIF step.timeout < (step.action).duration THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('step "%s" sleeps for longer than its timeout %L', step.name, step.timeout),
            HINT = 'Leave the timeout out; a sleep needs none.';
    END IF;
END
$$;

CREATE FUNCTION saga.step(name text, action saga.action, compensation saga.action DEFAULT NULL,
                          pivot boolean DEFAULT false, timeout interval DEFAULT NULL,
                          retry outbox.backoff DEFAULT NULL, only_if jsonpath DEFAULT NULL,
                          result text DEFAULT NULL)
RETURNS saga.step
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    made saga.step := (name, action, compensation, pivot, timeout, retry, only_if::text, result,
                       NULL::jsonb);
BEGIN
    PERFORM saga._check_step(made);
    RETURN made;
END
$$;
COMMENT ON FUNCTION saga.step IS
    'A step for saga.define(). Its timeout, 1 day by default, covers all its attempts.';

-- The steps of a saga with its groups opened.
CREATE FUNCTION saga._flatten(steps saga.step[])
RETURNS TABLE ("position" bigint, stage bigint, parallel text, step saga.step)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT row_number() OVER (ORDER BY s.stage, b.n), s.stage,
           CASE WHEN (s.step).branches IS NOT NULL THEN (s.step).name END,
           CASE WHEN (s.step).branches IS NULL THEN s.step
                ELSE jsonb_populate_record(NULL::saga.step, nullif(b.branch, 'null')) END
    FROM (SELECT unnest(steps), generate_series(1, cardinality(steps))) s (step, stage)
    LEFT JOIN jsonb_array_elements((s.step).branches) WITH ORDINALITY b (branch, n) ON true
$$;

CREATE FUNCTION saga._check_branch(parallel text, step saga.step) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM saga._check_name('group', parallel);
    IF step IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('a step of parallel group "%s" is null', parallel),
            HINT = 'Make each step with saga.step().';
    ELSIF step.branches IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('parallel group "%s" cannot hold the group "%s"', parallel, step.name),
            HINT = 'List all the steps in one group.';
    ELSIF step.pivot THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('parallel group "%s" cannot hold the pivot "%s"', parallel, step.name),
            DETAIL = 'Another step of the group could fail after the pivot has succeeded.',
            HINT = 'Put the pivot after the group.';
    ELSIF step.action IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('step "%s" of parallel group "%s" has no action', step.name, parallel),
            HINT = 'Move the step to the front of the saga.';
    END IF;
END
$$;

CREATE FUNCTION saga.parallel(name text, VARIADIC steps saga.step[]) RETURNS saga.step
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    made saga.step;
BEGIN
    PERFORM outbox._require(steps, 'steps');
    IF cardinality(steps) = 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('parallel group "%s" has no steps', name),
            HINT = 'Pass them after the name, each made with saga.step().';
    END IF;
    PERFORM saga._check_branch(parallel.name, s) FROM unnest(steps) s;
    made.name := name;
    made.branches := to_jsonb(steps);
    RETURN made;
END
$$;
COMMENT ON FUNCTION saga.parallel IS
    'A group of steps that run side by side. All of them settle before the saga goes on or back.';

-- Refuses steps that are each valid but do not make a saga in this order.
CREATE FUNCTION saga._check_steps(name text, steps saga.step[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step saga.step;
    flat record;
    total bigint := (SELECT sum(coalesce(jsonb_array_length(s.branches), 1)) FROM unnest(steps) s);
    names text[] := ARRAY[]::text[];
    pivot text;
    has_acted boolean := false;
BEGIN
    PERFORM outbox._require(steps, 'steps');
    IF cardinality(steps) = 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('saga "%s" has no steps', name),
            HINT = 'Pass ARRAY[saga.step(...), ...].';
    ELSIF total > 1000 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('saga "%s" has %s steps, and the limit is 1000', name, total),
            HINT = 'Let a step start another saga.';
    END IF;

    FOR flat IN SELECT * FROM saga._flatten(steps) f ORDER BY f.position LOOP
        step := flat.step;
        IF flat.parallel IS NOT NULL THEN
            PERFORM saga._check_branch(flat.parallel, step);
        ELSIF step IS NULL THEN
            RAISE null_value_not_allowed USING
                MESSAGE = format('step %s of saga "%s" is null', cardinality(names) + 1, name),
                HINT = 'Make each step with saga.step().';
        END IF;
        PERFORM saga._check_step(step);

        IF step.name = ANY (names) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('saga "%s" has two steps named "%s"', name, step.name),
                HINT = 'Give each step a name of its own.';
        ELSIF step.pivot AND pivot IS NOT NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('saga "%s" has two pivots, "%s" and "%s"', name, pivot, step.name),
                HINT = 'Mark only the first step that cannot be undone.';
        ELSIF pivot IS NOT NULL AND NOT step.compensation IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('step "%s" has a compensation but comes after the pivot "%s"',
                                 step.name, pivot),
                DETAIL = 'Steps after the pivot are retried, and never compensated.',
                HINT = 'Remove the compensation, or move the step before the pivot.';
        ELSIF step.action IS NULL AND has_acted THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('step "%s" has no action but comes after a step that has', step.name),
                DETAIL = 'It stands for work of the starting transaction, which is done before any action.',
                HINT = 'Move the step to the front.';
        END IF;

        names := names || step.name;
        has_acted := NOT step.action IS NULL;
        IF step.pivot THEN
            pivot := step.name;
        END IF;
    END LOOP;
END
$$;

-- Whoever replaces a definition gets the data of the sagas that others start by its name.
CREATE FUNCTION saga._check_may_replace(replaced saga.definition) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    foreign_role name;
BEGIN
    SELECT r.rolname INTO foreign_role
    FROM saga.definition_step s
    JOIN pg_roles r ON r.rolname IN (s.action ->> 'role', s.compensation ->> 'role',
                                     replaced.owner)
    WHERE s.definition = replaced.id AND NOT pg_has_role(outbox._caller()::oid, r.oid, 'USAGE');
    IF FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to redefine saga "%s"', replaced.name),
            DETAIL = format('It has steps that run as role "%s".', foreign_role),
            HINT = 'Choose another name, or define it with the privileges of that role.';
    END IF;
END
$$;

CREATE FUNCTION saga._do_define(name text, steps saga.step[], timeout interval, run_as name)
RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    latest saga.definition;
    planned saga.definition_step[];
    new_id bigint;
    keeper name;
    owner name;
BEGIN
    PERFORM saga._check_name('saga', name);
    PERFORM saga._check_timeout('saga', name, timeout);
    PERFORM saga._check_steps(name, steps);

    INSERT INTO saga.definition_turn VALUES (_do_define.name)
    ON CONFLICT ON CONSTRAINT definition_turn_pkey DO UPDATE SET name = excluded.name;
    SELECT * INTO latest FROM saga.definition d
    WHERE d.name = _do_define.name ORDER BY d.version DESC LIMIT 1;

    planned := ARRAY(
        SELECT (latest.id, f.position, f.stage, s.name, saga._bind(s.action, run_as),
                saga._bind(s.compensation, run_as), s.pivot, coalesce(s.timeout, '1 day'),
                s.retry, s.only_if::jsonpath::text, s.result, f.parallel)::saga.definition_step
        FROM saga._flatten(steps) f, LATERAL (SELECT (f.step).*) s ORDER BY f.position);

    -- Executors that come for the routines anyway can make the other moves too.
    SELECT coalesce(p.action ->> 'role', p.compensation ->> 'role') INTO keeper FROM unnest(planned) p
    WHERE p.action ? 'role' OR p.compensation ? 'role' ORDER BY p.position LIMIT 1;
    IF keeper IS NULL THEN
        owner := coalesce(run_as, pg_get_userbyid(outbox._caller()));
        IF NOT pg_has_role(outbox._caller()::oid, owner, 'USAGE') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('permission denied to have saga "%s" run as role "%s"', name, owner),
                HINT = 'Name a role of your own with run_as.';
        END IF;
        SELECT CASE WHEN r.rolcanlogin AND has_database_privilege(r.oid, current_database(), 'CONNECT')
                    THEN r.rolname ELSE session_user END INTO keeper
        FROM pg_roles r WHERE r.rolname = owner;
    END IF;

    IF latest.timeout IS NOT DISTINCT FROM timeout AND
       (run_as IS NULL OR latest.owner IS NOT DISTINCT FROM owner) AND
       planned = ARRAY(SELECT s FROM saga.definition_step s
                       WHERE s.definition = latest.id ORDER BY s.position) THEN
        RETURN latest.version;
    END IF;
    PERFORM saga._check_may_replace(latest);

    new_id := nextval('saga.definition_id');
    INSERT INTO saga.definition
    VALUES (new_id, _do_define.name, coalesce(latest.version, 0) + 1, _do_define.timeout, now(),
            keeper, owner);
    INSERT INTO saga.definition_step
    SELECT new_id, p.position, p.stage, p.name, p.action, p.compensation, p.pivot, p.timeout,
           p.retry, p.only_if, p.result, p.parallel
    FROM unnest(planned) p;
    RETURN coalesce(latest.version, 0) + 1;
END
$$;

CREATE FUNCTION saga.define(name text, steps saga.step[], timeout interval DEFAULT NULL,
                            run_as name DEFAULT NULL)
RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_on_behalf';
COMMENT ON FUNCTION saga.define IS
    'Defines a saga and returns its version, which is new only if something has changed.';
