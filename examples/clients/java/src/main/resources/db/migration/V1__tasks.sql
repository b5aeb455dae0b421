CREATE TABLE task (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    title text NOT NULL,
    hours int NOT NULL,
    cancelled boolean NOT NULL DEFAULT false
);
CREATE TABLE activity (task_id bigint NOT NULL, title text NOT NULL);
CREATE TABLE booking (task_id bigint PRIMARY KEY, hours int NOT NULL);
GRANT SELECT, INSERT, DELETE ON task, activity, booking TO app;

-- The address and the secret are files in outbox_saga.secrets_directory.
SELECT outbox.subscribe('activity', 'task.created',
    outbox.http('${tasks_url}/events', secret => '${tasks_secret}'));

CREATE FUNCTION cancel_task(data jsonb) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE task SET cancelled = true WHERE id = (data ->> 'id')::bigint;
END;

SELECT saga.participant('calendar',
    outbox.http('${tasks_url}/commands', secret => '${tasks_secret}'));
SELECT saga.define('plan_task', ARRAY[
    saga.step('create', NULL, compensation => saga.call('cancel_task')),
    saga.step('book', saga.command('calendar', 'book'),
                      compensation => saga.command('calendar', 'release'))
]);
