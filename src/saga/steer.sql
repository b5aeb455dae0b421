
CREATE FUNCTION saga.reply(token text, ok boolean, data jsonb DEFAULT NULL) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_reply';
COMMENT ON FUNCTION saga.reply(text, boolean, jsonb) IS
    'Answers a command with a success or a refusal. False if the answer is no longer awaited.';

CREATE FUNCTION saga.reply(token text, ok boolean, data json) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_reply';
COMMENT ON FUNCTION saga.reply(text, boolean, json) IS
    'Answers a command with a success or a refusal. False if the answer is no longer awaited.';

CREATE FUNCTION saga.reply(token text, ok boolean, data text) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_reply';
COMMENT ON FUNCTION saga.reply(text, boolean, text) IS
    'Answers a command with a success or a refusal. False if the answer is no longer awaited.';

CREATE FUNCTION saga.signal(id anycompatible, signal text, data jsonb DEFAULT NULL,
                            ok boolean DEFAULT true)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'saga_signal';
COMMENT ON FUNCTION saga.signal(anycompatible, text, jsonb, boolean) IS
    'Tells a saga what one of its steps expects, now or later. False if no step is left for it.';

CREATE FUNCTION saga.signal(id anycompatible, signal text, data json, ok boolean DEFAULT true)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'saga_signal';
COMMENT ON FUNCTION saga.signal(anycompatible, text, json, boolean) IS
    'Tells a saga what one of its steps expects, now or later. False if no step is left for it.';

CREATE FUNCTION saga.signal(id anycompatible, signal text, data text, ok boolean DEFAULT true)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'saga_signal';
COMMENT ON FUNCTION saga.signal(anycompatible, text, text, boolean) IS
    'Tells a saga what one of its steps expects, now or later. False if no step is left for it.';

CREATE FUNCTION saga.cancel(id anycompatible, reason text DEFAULT NULL) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_cancel';
COMMENT ON FUNCTION saga.cancel IS
    'Asks for a saga to be compensated. False if it has turned back or ended, or its pivot may have run.';

CREATE FUNCTION saga.retry(id uuid) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_retry';
COMMENT ON FUNCTION saga.retry IS
    'Has a stuck saga try again, with a new timeout, and returns its status.';

CREATE FUNCTION saga.resolve(id uuid, ok boolean, note text, data jsonb DEFAULT NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_resolve';
COMMENT ON FUNCTION saga.resolve(uuid, boolean, text, jsonb) IS
    'States how the step that a saga is stuck on went, and returns the saga''s status.';

CREATE FUNCTION saga.resolve(id uuid, ok boolean, note text, data json) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_resolve';
COMMENT ON FUNCTION saga.resolve(uuid, boolean, text, json) IS
    'States how the step that a saga is stuck on went, and returns the saga''s status.';

CREATE FUNCTION saga.resolve(id uuid, ok boolean, note text, data text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'saga_resolve';
COMMENT ON FUNCTION saga.resolve(uuid, boolean, text, text) IS
    'States how the step that a saga is stuck on went, and returns the saga''s status.';
