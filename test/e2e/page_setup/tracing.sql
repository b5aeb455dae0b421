SELECT inbox.receive(jsonb_build_object('specversion', '1.0', 'id', id, 'source', source, 'type', type,
                                        'correlationid', 'order-7', 'causationid', cause))
FROM (VALUES (1, '/orders', 'order.created', NULL), (2, '/consumers', 'consumer.verified', 1),
             (3, '/kitchen', 'ticket.created', 1), (4, '/accounting', 'card.authorized', 3))
         numbered (n, source, type, after),
     LATERAL (SELECT md5(n::text)::uuid, md5(after::text)::uuid) ids (id, cause);
