
-- What a participant remembers of a saga's step.  The C code knows these two
-- tables' columns by position, and barrier.c has the rules.
CREATE TABLE saga.barrier (
    instance uuid,
    step text COLLATE "C",
    expires_at timestamptz NOT NULL, -- the latest of its commands
    needed boolean NOT NULL,         -- something succeeded, and the saga may not have ended
    admitted text,                   -- the command that is running; never committed
    action jsonb,                    -- the reply, once it has succeeded
    compensation jsonb,
    PRIMARY KEY (instance, step)
);
CREATE INDEX barrier_unneeded ON saga.barrier (expires_at) WHERE NOT needed;

CREATE TABLE saga.refusal (
    instance uuid,
    step text COLLATE "C",
    command text COLLATE "C", -- the first letter of the phase, and the token
    reply jsonb NOT NULL,
    PRIMARY KEY (instance, step, command)
);

SELECT pg_catalog.pg_extension_config_dump('saga.barrier', '');
SELECT pg_catalog.pg_extension_config_dump('saga.refusal', '');

-- JSON comes as any of three types, and a command and its data need not agree.
DO $$
DECLARE
    types text[] := '{jsonb, json, text}';
    command text;
    data text;
BEGIN
    FOREACH command IN ARRAY types LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION saga.admit(command %1$s, OUT run boolean, OUT reply jsonb)
            LANGUAGE c AS 'MODULE_PATHNAME', 'saga_admit';
            COMMENT ON FUNCTION saga.admit(%1$s) IS
                'Says whether to run a command and saga.record() it, or else what to answer. Commit before answering.'
        $sql$, command);

        FOREACH data IN ARRAY types LOOP
            EXECUTE pg_catalog.format($sql$
                CREATE FUNCTION saga.record(command %1$s, ok boolean, data %2$s %3$s) RETURNS jsonb
                LANGUAGE c AS 'MODULE_PATHNAME', 'saga_record';
                COMMENT ON FUNCTION saga.record(%1$s, boolean, %2$s) IS
                    'Stores and returns the reply to a command that this transaction has admitted.'
            $sql$, command, data, CASE WHEN data = command THEN 'DEFAULT NULL' END);
        END LOOP;
    END LOOP;
END
$$;

CREATE FUNCTION saga.forget(id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox._require(id, 'id');
    UPDATE saga.barrier SET needed = false WHERE instance = id AND needed;
END
$$;
COMMENT ON FUNCTION saga.forget IS
    'Tells a participant that a saga has ended, so that retention may remove its replies.';

-- Age alone never removes a success: only the orchestrator knows whether a compensation
-- or a new token may still come.  False if there was nothing to remove.
CREATE FUNCTION saga._trim_barrier() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old record;
BEGIN
    FOR old IN SELECT instance, step FROM saga.barrier
               WHERE NOT needed AND expires_at < now() - interval '30 days'
               ORDER BY expires_at LIMIT 200 FOR UPDATE SKIP LOCKED
    LOOP
        DELETE FROM saga.refusal WHERE (instance, step) = (old.instance, old.step);
        DELETE FROM saga.barrier WHERE (instance, step) = (old.instance, old.step);
    END LOOP;
    RETURN FOUND;
END
$$;
