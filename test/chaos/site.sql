-- What both databases have.

-- The truth: a row commits with each message.  "n" is its place among those of its key.
CREATE TABLE written (token bigint, topic text, key text, n bigint);
CREATE TABLE counter (key text PRIMARY KEY, n bigint);
CREATE TABLE captured (token bigint, key text);

-- Publishes before it queues for the key, so only the commits put the messages in order.
CREATE FUNCTION write(stream text, first bigint, topics text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    total int := cardinality(topics);
    last bigint;
BEGIN
    FOR i IN 1 .. total LOOP
        IF topics[i] = 'captured.insert' THEN
            INSERT INTO captured VALUES (first + i, stream);
        ELSE
            PERFORM outbox.publish(topics[i], jsonb_build_object('token', first + i), stream);
        END IF;
    END LOOP;
    INSERT INTO counter VALUES (stream, total)
    ON CONFLICT (key) DO UPDATE SET n = counter.n + total RETURNING n INTO last;
    INSERT INTO written
    SELECT first + i, topics[i], stream, last - total + i FROM generate_series(1, total) i;
END
$$;

-- What handlers and consumers did.  No constraint keeps them from doing it twice.
CREATE TABLE effect (n bigserial, sink text, token bigint, id uuid);

CREATE FUNCTION token_of(payload jsonb) RETURNS bigint LANGUAGE sql
RETURN coalesce(payload -> 'token', payload #> '{new,token}')::bigint;

CREATE FUNCTION handle(m outbox.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO effect (sink, token, id) VALUES ('handler', token_of(m.payload), m.id);
    IF random() < 0.0005 THEN
        RAISE 'a handler fails';
    END IF;
END
$$;

CREATE FUNCTION consume(refuse_first boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    batch outbox.message[] := ARRAY(SELECT m FROM outbox.poll('pull', 500, '200 ms') m);
    refused text;
BEGIN
    IF refuse_first AND batch <> '{}' THEN
        refused := batch[1].key;
        PERFORM outbox.nack('pull', batch[1].id);
    END IF;
    INSERT INTO effect (sink, token, id)
    SELECT 'pull', token_of(payload), id FROM unnest(batch) WHERE key IS DISTINCT FROM refused;
    PERFORM outbox.ack('pull',
                       ARRAY(SELECT id FROM unnest(batch) WHERE key IS DISTINCT FROM refused));
END
$$;

CREATE TABLE account (id int PRIMARY KEY, balance bigint);
INSERT INTO account SELECT generate_series(0, 49), 1000;
CREATE TABLE transfer (id bigint);
CREATE TABLE leg (transfer bigint, name text);

CREATE FUNCTION book(d jsonb, name text, side text, sign int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leg VALUES ((d -> 'id')::bigint, name);
    UPDATE account SET balance = balance + sign * (d -> 'amount')::int WHERE id = (d -> side)::int;
    IF d ->> 'refused_at' = name THEN
        RAISE 'a step refuses';
    ELSIF random() < 0.02 THEN
        RAISE serialization_failure;
    END IF;
END
$$;

CREATE FUNCTION debit(d jsonb) RETURNS void LANGUAGE sql RETURN book(d, 'debit', 'from', -1);
CREATE FUNCTION refund(d jsonb) RETURNS void LANGUAGE sql RETURN book(d, 'refund', 'from', 1);
CREATE FUNCTION credit(d jsonb) RETURNS void LANGUAGE sql RETURN book(d, 'credit', 'to', 1);
CREATE FUNCTION recall(d jsonb) RETURNS void LANGUAGE sql RETURN book(d, 'recall', 'to', -1);
CREATE FUNCTION confirm(d jsonb) RETURNS void LANGUAGE sql RETURN book(d, 'confirm', 'from', 0);
CREATE FUNCTION receipt(d jsonb) RETURNS void LANGUAGE sql RETURN book(d, 'receipt', 'to', 0);

CREATE FUNCTION quickly() RETURNS outbox.backoff LANGUAGE sql
RETURN outbox.backoff('20 ms', '300 ms');

-- The credit is a local step, or a command to the participant "via".
CREATE FUNCTION define_transfer(via text) RETURNS int LANGUAGE sql AS $$
    SELECT saga.define(via, ARRAY[
        saga.step('debit', saga.call('debit'), saga.call('refund'), retry => quickly()),
        saga.step('credit', actions[1], actions[2], retry => quickly()),
        saga.step('confirm', saga.call('confirm'), pivot => true, retry => quickly()),
        saga.step('receipt', actions[3], retry => quickly())], timeout => '5 s')
    FROM (SELECT ARRAY(
        SELECT CASE via WHEN 'local' THEN saga.call(name) ELSE saga.command(via, name) END
        FROM unnest('{credit,recall,receipt}'::text[]) name)) a (actions)
$$;
