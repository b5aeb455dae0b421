CREATE TABLE outboxevent (id uuid PRIMARY KEY, aggregatetype text, aggregateid text, type text, payload jsonb);
CREATE TABLE events (event_id bigint PRIMARY KEY, status int, payload text);
INSERT INTO events VALUES (1, 0, '{}');
