
CREATE FUNCTION outbox.publish(topic text, payload jsonb, key text DEFAULT NULL,
                               attributes anycompatible DEFAULT NULL::jsonb,
                               deliver_at timestamptz DEFAULT NULL)
RETURNS uuid LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_publish_jsonb';
COMMENT ON FUNCTION outbox.publish(text, jsonb, text, anycompatible, timestamptz) IS
    'Publishes a message if this transaction commits, and returns its id.';

CREATE FUNCTION outbox.publish(topic text, payload json, key text DEFAULT NULL,
                               attributes anycompatible DEFAULT NULL::jsonb,
                               deliver_at timestamptz DEFAULT NULL)
RETURNS uuid LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_publish_text';
COMMENT ON FUNCTION outbox.publish(text, json, text, anycompatible, timestamptz) IS
    'Publishes a message if this transaction commits, and returns its id.';

CREATE FUNCTION outbox.publish(topic text, payload text, key text DEFAULT NULL,
                               attributes anycompatible DEFAULT NULL::jsonb,
                               deliver_at timestamptz DEFAULT NULL)
RETURNS uuid LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_publish_text';
COMMENT ON FUNCTION outbox.publish(text, text, text, anycompatible, timestamptz) IS
    'Publishes a message, given as JSON text, if this transaction commits, and returns its id.';

CREATE FUNCTION outbox.cancel(id anycompatible) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_cancel';
COMMENT ON FUNCTION outbox.cancel IS
    'Withdraws a message whose deliver_at has not come. False if there is no such message.';

-- Checks a user's attributes, and returns their stored form; NULL if there are none.
CREATE FUNCTION outbox._attributes(attributes jsonb) RETURNS text
LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME', 'outbox_attributes';
