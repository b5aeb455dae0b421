CREATE SCHEMA orders;
CREATE SCHEMA stock;
SELECT format('CREATE FUNCTION %s(jsonb) RETURNS jsonb RETURN $1', name)
FROM unnest('{orders.create_order, orders.reject_order, orders.approve_order, stock.reserve,
              stock.release}'::text[]) name \gexec
SELECT saga.participant('flights', outbox.pull()), saga.participant('hotels', outbox.pull());
