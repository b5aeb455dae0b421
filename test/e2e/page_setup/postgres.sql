CREATE FUNCTION create_ticket(outbox.message) RETURNS void LANGUAGE sql AS '';
