-- For the Python, Node and Go examples.  The role "owner" runs this, and they connect as "app".

CREATE TABLE task (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    title text NOT NULL,
    hours int NOT NULL,
    cancelled boolean NOT NULL DEFAULT false
);
CREATE TABLE activity (task_id bigint NOT NULL, title text NOT NULL);
CREATE TABLE booking (task_id bigint PRIMARY KEY, hours int NOT NULL);
GRANT SELECT, INSERT, DELETE ON task, activity, booking TO app;

SELECT outbox.subscribe('activity', 'task.created', outbox.pull(consumer => 'app'));
SELECT outbox.subscribe('bell', 'task.created', outbox.notify('tasks'));  -- Node listens.

CREATE FUNCTION cancel_task(data jsonb) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE task SET cancelled = true WHERE id = (data ->> 'id')::bigint;
END;

SELECT saga.participant('calendar', outbox.pull(), consumer => 'app');
SELECT saga.define('plan_task', ARRAY[
    saga.step('create', NULL, compensation => saga.call('cancel_task')),
    saga.step('book', saga.command('calendar', 'book'),
                      compensation => saga.command('calendar', 'release'))
]);
