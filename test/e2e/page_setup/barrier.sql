CREATE SCHEMA kitchen;
CREATE FUNCTION kitchen.create_ticket(jsonb) RETURNS jsonb RETURN '{"ticket_id": 7}'::jsonb;
CREATE FUNCTION kitchen.reject_ticket(jsonb) RETURNS void LANGUAGE sql AS '';
SELECT quote_literal(jsonb_build_object(
    'specversion', '1.0', 'id', '1', 'source', '/orders', 'type', 'kitchen.create_ticket',
    'data', '{}'::jsonb, 'sagaid', gen_random_uuid(), 'sagastep', 'ticket', 'sagaphase', 'action',
    'sagatoken', 'token', 'sagaexpires', now() + '1 hour')) AS command \gset
