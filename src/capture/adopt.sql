
CREATE FUNCTION outbox._adopt() RETURNS trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_adopt_trigger';

CREATE FUNCTION outbox.adopt(source regclass, topic text, payload text DEFAULT 'payload',
                             key text DEFAULT NULL, id text DEFAULT NULL,
                             backfill text DEFAULT NULL, keep_rows boolean DEFAULT true)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_adopt';
COMMENT ON FUNCTION outbox.adopt IS
    'Publishes each row that the application inserts into an outbox table of its own.';
