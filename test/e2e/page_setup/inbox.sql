CREATE TABLE accounts (id int PRIMARY KEY, balance numeric);
INSERT INTO accounts VALUES (7, 0);

CREATE EXTENSION pgcrypto;
SELECT quote_literal(body) AS body, quote_literal(:'secret') AS secret,
       quote_literal(jsonb_build_object(
           'webhook-id', 'evt_0', 'webhook-timestamp', sent,
           'webhook-signature', 'v1,' || encode(hmac(format('evt_0.%s.%s', sent, body)::bytea,
                                                     decode(substr(:'secret', 7), 'base64'),
                                                     'sha256'), 'base64'))) AS headers
FROM (VALUES ('{"specversion": "1.0", "id": "evt_0", "source": "/payments", "type": "payment.settled"}',
              extract(epoch FROM now())::bigint::text)) request (body, sent) \gset
