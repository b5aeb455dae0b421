
CREATE FUNCTION saga.call(routine text) RETURNS saga.action
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'saga_call';
COMMENT ON FUNCTION saga.call IS
    'An action that calls a function f(jsonb) or a procedure p([INOUT] jsonb) with the saga''s data.';


CREATE FUNCTION saga.command(participant text, command text, payload text DEFAULT NULL)
RETURNS saga.action
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'saga_command';
COMMENT ON FUNCTION saga.command IS
    'An action that sends the saga''s data, or what the function "payload" makes of it, and awaits the reply.';

CREATE FUNCTION saga._check_action(action saga.action) RETURNS saga.action
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE action.kind
    WHEN 'call' THEN
        PERFORM outbox._require(action.routine, 'routine');
    WHEN 'command' THEN
        PERFORM saga.command(action.participant, action.command);
    WHEN 'expect' THEN
        PERFORM outbox._require(action.signal, 'signal');
        PERFORM saga._check_name('signal', action.signal);
    WHEN 'sleep' THEN
        PERFORM outbox._require(action.duration, 'duration');
        IF action.duration < '0' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('cannot sleep for the negative duration %L', action.duration),
                HINT = 'Give an interval such as ''30 min''.';
        END IF;
    ELSE
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid action %s', action),
            HINT = 'Make it with saga.call(), saga.command(), saga.expect() or saga.sleep().';
    END CASE;
    RETURN action;
END
$$;

CREATE FUNCTION saga.expect(signal text) RETURNS saga.action
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT saga._check_action(('expect', NULL, NULL, NULL, signal, NULL))
$$;
COMMENT ON FUNCTION saga.expect IS
    'An action that waits for saga.signal(), which may come early. Its step must name a timeout.';

CREATE FUNCTION saga.sleep(duration interval) RETURNS saga.action
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT saga._check_action(('sleep', NULL, NULL, NULL, NULL, duration))
$$;
COMMENT ON FUNCTION saga.sleep IS 'An action that waits for a time, also across restarts.';

-- An action as it is stored, with the role that its routine will run as.
CREATE FUNCTION saga._bind(action saga.action, run_as name) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET intervalstyle = postgres AS $$
BEGIN
    IF action IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM saga._check_action(action);
    IF action.kind = 'command' THEN
        PERFORM saga._require_participant(action.participant);
        IF (SELECT prorettype = 'void'::regtype FROM pg_proc
            WHERE oid = to_regprocedure(action.routine || '(jsonb)')) THEN
            RAISE wrong_object_type USING
                MESSAGE = format('routine %s returns no payload', action.routine),
                HINT = 'Name a function that returns jsonb or json.';
        END IF;
    END IF;
    RETURN jsonb_strip_nulls(to_jsonb(action) || jsonb_build_object(
        'role', CASE WHEN action.routine IS NOT NULL
                     THEN outbox._routine_role(action.routine, 'jsonb', run_as) END));
END
$$;
