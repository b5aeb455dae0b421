
CREATE FUNCTION inbox.verify(body text, headers anycompatible, secret text,
                             tolerance interval DEFAULT '5 min')
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_verify_text';
COMMENT ON FUNCTION inbox.verify(text, anycompatible, text, interval) IS
    'Raises unless a request has a valid and recent Standard Webhooks signature. Returns true.';

CREATE FUNCTION inbox.verify(body text, headers anycompatible, secret text, tolerance text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_verify_text';
COMMENT ON FUNCTION inbox.verify(text, anycompatible, text, text) IS
    'Raises unless a request has a valid and recent Standard Webhooks signature. Returns true.';

CREATE FUNCTION inbox.verify(body bytea, headers anycompatible, secret text,
                             tolerance interval DEFAULT '5 min')
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_verify_bytea';
COMMENT ON FUNCTION inbox.verify(bytea, anycompatible, text, interval) IS
    'Raises unless a request has a valid and recent Standard Webhooks signature. Returns true.';

CREATE FUNCTION inbox.verify(body bytea, headers anycompatible, secret text, tolerance text)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_verify_bytea';
COMMENT ON FUNCTION inbox.verify(bytea, anycompatible, text, text) IS
    'Raises unless a request has a valid and recent Standard Webhooks signature. Returns true.';
