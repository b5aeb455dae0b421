
CREATE SCHEMA saga;
COMMENT ON SCHEMA saga IS 'Run a series of steps to the end, or compensate those that ran.';

-- The kind is the name of the function that made it.  A command's routine makes its payload.
CREATE TYPE saga.action AS (kind text, routine text, participant text, command text, signal text,
                            duration interval);
COMMENT ON TYPE saga.action IS
    'What a step or a compensation does; made by saga.call(), command(), expect() or sleep().';

-- only_if is a jsonpath, kept as text because that can be compared.  A parallel group
-- has only a name and branches: its steps, as JSON since a type cannot hold itself.
CREATE TYPE saga.step AS (name text, action saga.action, compensation saga.action, pivot boolean,
                          timeout interval, retry outbox.backoff, only_if text, result text,
                          branches jsonb);
COMMENT ON TYPE saga.step IS 'One step of a saga; made by saga.step() or saga.parallel().';

-- The C code knows these tables' columns by position.  There are no foreign keys,
-- since a parallel restore loads tables in any order.

-- Rows never change and an id is never used again, so backends cache by it.
CREATE SEQUENCE saga.definition_id;
CREATE TABLE saga.definition (
    id bigint PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    version integer NOT NULL,
    timeout interval,
    defined_at timestamptz NOT NULL,
    role text NOT NULL,  -- whose executors make the moves that run no routine
    owner text,          -- whom it belongs to, if it has no routine to say so
    CONSTRAINT definition_by_name UNIQUE (name, version)
);

CREATE TABLE saga.definition_step (
    definition bigint,
    position integer,
    stage integer NOT NULL, -- the steps of one stage run side by side
    name text NOT NULL,
    action jsonb,           -- the fields of a saga.action that are set, and its routine's "role"
    compensation jsonb,
    pivot boolean NOT NULL,
    timeout interval NOT NULL,
    retry outbox.backoff,
    only_if text,
    result text,
    parallel text,          -- the name of its group
    PRIMARY KEY (definition, position)
);

-- One row for each name.  Definers update it, which makes them take turns.
CREATE TABLE saga.definition_turn (name text PRIMARY KEY);

-- A step changes no indexed column, so its update can stay on the page.
CREATE TABLE saga.instance (
    id uuid PRIMARY KEY,
    definition bigint NOT NULL,
    started_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    deadline timestamptz NOT NULL,
    queued_for timestamptz,     -- with queued_role, its row in saga.queue
    events bigint NOT NULL,     -- the number of its last row in saga.history
    position integer,           -- the step that it is at
    culprit integer,            -- the step at which it turned back
    attempting boolean NOT NULL, -- an attempt has begun, and no outcome is recorded
    erased boolean NOT NULL,
    status text NOT NULL,
    progress text NOT NULL,     -- a letter for each step
    queued_role text,
    branches bigint[],          -- of each step that is failing or waiting; see instance.c
    key text,
    cause text,                 -- why it turned back
    error text,                 -- the last failure since then, unless a success followed
    attributes text,            -- trace and correlation, for the messages that it publishes
    locks text[],
    data jsonb NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX instance_by_status ON saga.instance (status);

CREATE TABLE saga.instance_key (
    name text COLLATE "C" NOT NULL,
    key text NOT NULL,
    instance uuid NOT NULL,
    data jsonb -- as given at the start, until it is erased
);
-- In the order of the bytes, and yet of use to a query in the default collation.
CREATE UNIQUE INDEX instance_by_key ON saga.instance_key (key text_pattern_ops, name);
ALTER TABLE saga.instance_key REPLICA IDENTITY USING INDEX instance_by_key;

-- When a role's executors should look at an instance.
CREATE TABLE saga.queue (
    role text COLLATE "C",
    due_at timestamptz,
    instance uuid,
    reminder bigint, -- 0 for the instance's own entry; else random
    PRIMARY KEY (role, due_at, instance, reminder)
);

-- What an instance has been told and has yet to act on.
CREATE TABLE saga.mail (
    instance uuid,
    kind "char",              -- reply, fault, signal, cancel
    subject text COLLATE "C", -- a command's number or a signal's name
    id uuid,
    posted_at timestamptz NOT NULL,
    ok boolean NOT NULL,
    actor text,
    note text,
    data jsonb,
    PRIMARY KEY (instance, kind, subject, id)
);

-- Who holds a semantic lock, and who waits for it.
CREATE SEQUENCE saga.lock_place;
CREATE TABLE saga.lock_line (
    name text COLLATE "C",
    waiting boolean,
    place bigint,
    instance uuid NOT NULL,
    since timestamptz NOT NULL,
    role text NOT NULL, -- whose executors to remind
    PRIMARY KEY (name, waiting, place)
);
CREATE INDEX lock_line_by_instance ON saga.lock_line (instance);

-- Up to this place, everybody has left that part of the line.  It only spares a walk.
CREATE TABLE saga.lock_mark (
    name text COLLATE "C" NOT NULL,
    waiting boolean NOT NULL,
    place bigint NOT NULL,
    instance uuid NOT NULL -- that filed it, and with which it is removed
);
ALTER TABLE saga.lock_mark REPLICA IDENTITY FULL; -- no key, so that two may file the same mark
CREATE INDEX lock_mark_in_order ON saga.lock_mark (name, waiting, place);
CREATE INDEX lock_mark_by_instance ON saga.lock_mark (instance);

-- For retention, which must not walk over the sagas that still wait.
CREATE TABLE saga.ended (ended_at timestamptz, instance uuid, PRIMARY KEY (ended_at, instance));

CREATE TABLE saga.event (
    instance uuid,
    number bigint,
    started_at timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    position integer,
    attempt integer,
    phase text,
    outcome text NOT NULL,
    sqlstate text,
    error text,
    detail text,
    result jsonb,
    actor text,
    secret uuid, -- of the token of a command that was sent
    PRIMARY KEY (instance, number)
);

SELECT pg_catalog.pg_extension_config_dump('saga.definition_id', '');
SELECT pg_catalog.pg_extension_config_dump('saga.definition', '');
SELECT pg_catalog.pg_extension_config_dump('saga.definition_step', '');
SELECT pg_catalog.pg_extension_config_dump('saga.definition_turn', '');
SELECT pg_catalog.pg_extension_config_dump('saga.instance', '');
SELECT pg_catalog.pg_extension_config_dump('saga.instance_key', '');
SELECT pg_catalog.pg_extension_config_dump('saga.queue', '');
SELECT pg_catalog.pg_extension_config_dump('saga.mail', '');
SELECT pg_catalog.pg_extension_config_dump('saga.lock_place', '');
SELECT pg_catalog.pg_extension_config_dump('saga.lock_line', '');
SELECT pg_catalog.pg_extension_config_dump('saga.lock_mark', '');
SELECT pg_catalog.pg_extension_config_dump('saga.ended', '');
SELECT pg_catalog.pg_extension_config_dump('saga.event', '');
