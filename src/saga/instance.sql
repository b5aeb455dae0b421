
CREATE FUNCTION saga.start(name text, data jsonb DEFAULT '{}', key text DEFAULT NULL,
                           locks text[] DEFAULT NULL) RETURNS uuid
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_start_jsonb';
COMMENT ON FUNCTION saga.start(text, jsonb, text, text[]) IS
    'Starts a saga if this transaction commits. With a key that it has seen, returns that instance.';

CREATE FUNCTION saga.start(name text, data json, key text DEFAULT NULL,
                           locks text[] DEFAULT NULL) RETURNS uuid
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_start_text';
COMMENT ON FUNCTION saga.start(text, json, text, text[]) IS
    'Starts a saga if this transaction commits. With a key that it has seen, returns that instance.';

CREATE FUNCTION saga.start(name text, data text, key text DEFAULT NULL,
                           locks text[] DEFAULT NULL) RETURNS uuid
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_start_text';
COMMENT ON FUNCTION saga.start(text, text, text, text[]) IS
    'Starts a saga, with its data given as JSON text, if this transaction commits.';

CREATE FUNCTION saga.find(name text, key text) RETURNS uuid
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'saga_find';
COMMENT ON FUNCTION saga.find IS
    'The instance that was started with this key. Raises if there is none.';

CREATE FUNCTION saga.wait(id anycompatible, timeout interval DEFAULT '30 s') RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_wait';
COMMENT ON FUNCTION saga.wait(anycompatible, interval) IS
    'Blocks until a saga has durably ended or got stuck, or until the timeout, and returns its status.';

CREATE FUNCTION saga.wait(id anycompatible, timeout text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_wait';
COMMENT ON FUNCTION saga.wait(anycompatible, text) IS
    'Blocks until a saga has durably ended or got stuck, or until the timeout, and returns its status.';

CREATE FUNCTION saga.run(id uuid) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_run';
COMMENT ON FUNCTION saga.run IS
    'Moves a saga as far as it can go now, in this transaction and as the caller, and returns its status.';

CREATE FUNCTION saga.current(OUT instance uuid, OUT name text, OUT key text, OUT step text,
                             OUT phase text, OUT attempt integer, OUT failed_step text,
                             OUT error text)
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'saga_current';
COMMENT ON FUNCTION saga.current IS
    'Inside a step: which saga, step and attempt this is and, in a compensation, what failed.';
