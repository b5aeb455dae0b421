
CREATE FUNCTION saga.call(routine text) RETURNS saga.action
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'saga_call';
COMMENT ON FUNCTION saga.call IS
    'An action that calls a function f(jsonb) or a procedure p([INOUT] jsonb) with the saga''s data.';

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
    made saga.step := (name, action, compensation, pivot, timeout, retry, only_if::text, result);
BEGIN
    PERFORM saga._check_step(made);
    RETURN made;
END
$$;
COMMENT ON FUNCTION saga.step IS
    'A step for saga.define(). Its timeout, 1 day by default, covers all its attempts.';

-- Refuses steps that are each valid but do not make a saga in this order.
CREATE FUNCTION saga._check_steps(name text, steps saga.step[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    step saga.step;
    names text[] := ARRAY[]::text[];
    pivot text;
    has_acted boolean := false;
BEGIN
    PERFORM outbox._require(steps, 'steps');
    IF cardinality(steps) = 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('saga "%s" has no steps', name),
            HINT = 'Pass ARRAY[saga.step(...), ...].';
    ELSIF cardinality(steps) > 1000 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('saga "%s" has %s steps, and the limit is 1000', name, cardinality(steps)),
            HINT = 'Let a step start another saga.';
    END IF;

    FOREACH step IN ARRAY steps LOOP
        IF step IS NULL THEN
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

-- An action as it is stored, with the role that it will run as.
CREATE FUNCTION saga._bind(action saga.action, run_as name) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF action IS NULL THEN
        RETURN NULL;
    ELSIF action.kind IS DISTINCT FROM 'call' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid action %s', action),
            HINT = 'Make it with saga.call().';
    END IF;
    RETURN to_jsonb(action) ||
           jsonb_build_object('role', outbox._routine_role(action.routine, 'jsonb', run_as));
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
    JOIN pg_roles r ON r.rolname IN (s.action ->> 'role', s.compensation ->> 'role')
    WHERE s.definition = replaced.id AND NOT pg_has_role(outbox._caller()::oid, r.oid, 'USAGE');
    IF FOUND THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to redefine saga "%s"', replaced.name),
            DETAIL = format('It has steps that run as role "%s".', foreign_role),
            HINT = 'Choose another name, or define it with the privileges of that role.';
    END IF;
END
$$;

CREATE FUNCTION saga.define(name text, steps saga.step[], timeout interval DEFAULT NULL,
                            run_as name DEFAULT NULL)
RETURNS integer
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    latest saga.definition;
    planned saga.definition_step[];
    new_id bigint;
BEGIN
    PERFORM saga._check_name('saga', name);
    PERFORM saga._check_timeout('saga', name, timeout);
    PERFORM saga._check_steps(name, steps);

    INSERT INTO saga.definition_turn VALUES (define.name)
    ON CONFLICT ON CONSTRAINT definition_turn_pkey DO UPDATE SET name = excluded.name;
    SELECT * INTO latest FROM saga.definition d
    WHERE d.name = define.name ORDER BY d.version DESC LIMIT 1;

    planned := ARRAY(
        SELECT (latest.id, s.ordinality, s.ordinality, s.name, saga._bind(s.action, run_as),
                saga._bind(s.compensation, run_as), s.pivot, coalesce(s.timeout, '1 day'),
                s.retry, s.only_if::jsonpath::text, s.result)::saga.definition_step
        FROM unnest(steps) WITH ORDINALITY s ORDER BY s.ordinality);

    IF latest.timeout IS NOT DISTINCT FROM timeout AND
       planned = ARRAY(SELECT s FROM saga.definition_step s
                       WHERE s.definition = latest.id ORDER BY s.position) THEN
        RETURN latest.version;
    END IF;
    PERFORM saga._check_may_replace(latest);

    new_id := nextval('saga.definition_id');
    INSERT INTO saga.definition
    VALUES (new_id, define.name, coalesce(latest.version, 0) + 1, define.timeout, now());
    INSERT INTO saga.definition_step
    SELECT new_id, p.position, p.stage, p.name, p.action, p.compensation, p.pivot, p.timeout,
           p.retry, p.only_if, p.result
    FROM unnest(planned) p;
    RETURN coalesce(latest.version, 0) + 1;
END
$$;
COMMENT ON FUNCTION saga.define IS
    'Defines a saga and returns its version, which is new only if something has changed.';
