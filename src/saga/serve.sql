
-- The C code knows the columns by position.
CREATE TABLE saga.served (
    type text COLLATE "C" PRIMARY KEY,
    routine text NOT NULL,
    owner name NOT NULL -- of the routine when it was served; keeps the type if the routine goes
);
SELECT pg_catalog.pg_extension_config_dump('saga.served', '');

-- NULL if no routine has this stored name.
CREATE FUNCTION saga._routine_owner(routine text) RETURNS name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_get_userbyid(proowner) FROM pg_proc WHERE oid = to_regprocedure(routine || '(jsonb)')
$$;

-- The rest of saga.serve(), which has resolved the name under the caller's search_path.
CREATE FUNCTION saga._serve(type text, routine text, caller oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_owner name := saga._routine_owner(routine);
    holder name;
BEGIN
    IF NOT pg_has_role(caller, new_owner, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to serve commands with routine %s', routine),
            DETAIL = format('It belongs to role "%s".', new_owner),
            HINT = 'Name a routine of your own.';
    END IF;

    INSERT INTO saga.served VALUES (type, routine, new_owner) ON CONFLICT DO NOTHING;
    SELECT coalesce(saga._routine_owner(s.routine), s.owner) INTO holder
    FROM saga.served s WHERE s.type = _serve.type FOR UPDATE;
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = holder AND NOT pg_has_role(caller, oid, 'USAGE')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to serve command type "%s"', type),
            DETAIL = format('A routine of role "%s" serves it.', holder),
            HINT = 'Choose another type, or serve it with the privileges of that role.';
    END IF;

    UPDATE saga.served s SET routine = _serve.routine, owner = new_owner
    WHERE s.type = _serve.type AND (s.routine, s.owner) <> (_serve.routine, new_owner);
END
$$;

CREATE FUNCTION saga.serve(type text, routine text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_serve';
COMMENT ON FUNCTION saga.serve IS
    'Names the function f(jsonb) or procedure p([INOUT] jsonb) that saga.execute() runs for a command type.';

CREATE FUNCTION saga.execute(command jsonb) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_execute';
COMMENT ON FUNCTION saga.execute(jsonb) IS
    'Runs a saga''s command once, as the caller, and returns {"ok", "data"}: the same on every redelivery.';

CREATE FUNCTION saga.execute(command json) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_execute';
COMMENT ON FUNCTION saga.execute(json) IS
    'Runs a saga''s command once, as the caller, and returns {"ok", "data"}: the same on every redelivery.';

CREATE FUNCTION saga.execute(command text) RETURNS jsonb
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_execute';
COMMENT ON FUNCTION saga.execute(text) IS
    'Runs a saga''s command, given as JSON text, once and as the caller, and returns {"ok", "data"}.';
