
CREATE FUNCTION inbox.verify(body text, headers jsonb, secret text,
                             tolerance interval DEFAULT '5 min')
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_verify_text';
COMMENT ON FUNCTION inbox.verify(text, jsonb, text, interval) IS
    'Raises unless a request has a valid and recent Standard Webhooks signature. Returns true.';

CREATE FUNCTION inbox.verify(body bytea, headers jsonb, secret text,
                             tolerance interval DEFAULT '5 min')
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'inbox_verify_bytea';
COMMENT ON FUNCTION inbox.verify(bytea, jsonb, text, interval) IS
    'Raises unless a request has a valid and recent Standard Webhooks signature. Returns true.';
