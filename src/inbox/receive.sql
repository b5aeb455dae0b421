
CREATE FUNCTION inbox.receive(event jsonb) RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_receive_jsonb';
COMMENT ON FUNCTION inbox.receive(jsonb) IS
    'Appends a CloudEvent, or an array of them, to the log. Returns how many were new.';

CREATE FUNCTION inbox.receive(event json) RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_receive_text';
COMMENT ON FUNCTION inbox.receive(json) IS
    'Appends a CloudEvent, or an array of them, to the log. Returns how many were new.';

CREATE FUNCTION inbox.receive(event text) RETURNS integer
LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_receive_text';
COMMENT ON FUNCTION inbox.receive(text) IS
    'Appends a CloudEvent, or an array of them, given as JSON text. Returns how many were new.';

CREATE FUNCTION inbox.once(id text, consumer text DEFAULT '') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_once_text';
COMMENT ON FUNCTION inbox.once(text, text) IS
    'True the first time that a consumer meets an id. Rolling back forgets the call.';

CREATE FUNCTION inbox.once(id uuid, consumer text DEFAULT '') RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_once_uuid';
COMMENT ON FUNCTION inbox.once(uuid, text) IS
    'True the first time that a consumer meets an id. Rolling back forgets the call.';

-- Forgets a few ids that are past retention, and waits for nobody.  False if there were none.
CREATE FUNCTION inbox._expire() RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_expire';
