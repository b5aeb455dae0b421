
-- Whether outbox_saga.denied_networks, as this session has it, covers an address.
CREATE FUNCTION outbox._is_denied(address inet) RETURNS boolean
LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'outbox_is_denied';
