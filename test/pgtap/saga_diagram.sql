-- The text of saga.diagram().  "make test-diagrams" has Mermaid draw it.
BEGIN;
SELECT no_plan();

CREATE FUNCTION work(data jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF data -> 'refuse' ? ((saga.current()).phase || ' ' || (saga.current()).step) THEN
        RAISE 'no';
    END IF;
END
$$;
CREATE FUNCTION work() RETURNS saga.action RETURN saga.call('work');

CREATE FUNCTION lines(diagram text, pattern text) RETURNS text RETURN (
    SELECT string_agg(btrim(line), '; ' ORDER BY n)
    FROM string_to_table(diagram, E'\n') WITH ORDINALITY l (line, n) WHERE line ~ pattern);
CREATE FUNCTION picture(id uuid) RETURNS text
RETURN (SELECT saga.diagram(name, id) FROM saga.instances i WHERE i.id = picture.id);
CREATE FUNCTION route(id uuid) RETURNS text RETURN lines(picture(id), '==>');
CREATE FUNCTION marks(id uuid) RETURNS text RETURN lines(picture(id), '^ +class .* (?!ahead|parallel)');

CREATE FUNCTION ran(name text, data jsonb DEFAULT '{}') RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    id uuid := saga.start(name, data);
BEGIN
    PERFORM saga.run(id);
    RETURN id;
END
$$;

SELECT saga.participant('bank', outbox.pull());
SELECT saga.define('small', ARRAY[
    saga.step('hold', saga.command('bank', 'hold'), saga.command('bank', 'release')),
    saga.step('book', work(), pivot => true),
    saga.step('rest', saga.sleep('1 day'), only_if => '$.tired')]);
SELECT is(saga.diagram('small'), $$---
config: {flowchart: {wrappingWidth: 280}}
---
flowchart TD
    started(["`**small**
version 1`"])
    s1["`**hold**
command bank.hold
*compensatable*`"]
    s2{{"`**book**
public.work
*pivot*`"}}
    s3["`**rest**
sleep 1 day
only if #36;#46;#34;tired#34;
*retriable*`"]
    c1("`**undo hold**
command bank.release
*compensation*`")
    completed(["completed"])
    compensated(["compensated"])
    started --> s1
    s1 --> s2
    s2 --> s3
    s3 --> completed
    s1 -.->|failed| compensated
    s1 -.->|in doubt| c1
    s2 -.->|failed| c1
    c1 -.-> compensated
    classDef compensatable fill:#dbeafe,stroke:#2563eb,color:#0f172a
    class s1 compensatable
    classDef compensation fill:#fee2e2,stroke:#dc2626,color:#0f172a
    class c1 compensation
    classDef pivot fill:#fef3c7,stroke:#d97706,color:#0f172a
    class s2 pivot
    classDef retriable fill:#dcfce7,stroke:#16a34a,color:#0f172a
    class s3 retriable
    classDef terminal fill:#f1f5f9,stroke:#64748b,color:#0f172a
    class compensated,completed,started terminal
$$, 'a definition has its kinds and its way back');

SELECT ran('small') AS waiting \gset
SELECT is(route(:'waiting'), 'started ==> s1', 'the path ends where the instance is');
SELECT is(marks(:'waiting'), 'class started done; class s1 running', 'and that step is marked');
SELECT saga.cancel(:'waiting'), saga.run(:'waiting');
SELECT is(route(:'waiting'), 'started ==> s1; s1 ==>|in doubt| c1',
          'an unanswered command leads to its own compensation');
SELECT is(marks(:'waiting'), 'class started done; class s1 in_doubt; class c1 running',
          'and is not shown as done');

SELECT saga.define('trip', ARRAY[
    saga.step('own', NULL, work(), retry => outbox.backoff(give_up_after => '0')),
    saga.step('check', work()),
    saga.parallel('reserve', saga.step('hotel', work(), work()), saga.step('car', work(), work())),
    saga.step('gift', work(), work(), only_if => '$.gift'),
    saga.step('pay', work(), pivot => true)]);
SELECT is(lines(saga.diagram('trip'), '^ +(subgraph|end|[sc][34]\W)'),
          'subgraph sg3 ["`**reserve**`"]; s3["`**hotel**; s4["`**car**; end; '
          'subgraph cg3 ["`**undo reserve**`"]; c3("`**undo hotel**; c4("`**undo car**; end',
          'a group is a box, and so are its compensations');
SELECT is(lines(saga.diagram('trip'), '-\.->'),
          's2 -.->|failed| c1; sg3 -.->|failed| cg3; s5 -.->|failed| cg3; s6 -.->|failed| c5; '
          'c5 -.-> cg3; cg3 -.-> c1; c1 -.-> compensated',
          'a failure leads to the nearest compensation, and a group''s to its own');

\set forward 'started ==> s1; s1 ==> s2; s2 ==> sg3; '
SELECT is(route(ran('trip')), :'forward' || 'sg3 ==> s5; s5 ==> s6; s6 ==> completed', 'a completed path');
SELECT is(route(ran('trip', '{"refuse": "action check"}')),
          'started ==> s1; s1 ==> s2; s2 ==>|failed| c1; c1 ==> compensated', 'an early refusal');
SELECT is(route(ran('trip', '{"refuse": "action hotel"}')),
          :'forward' || 'sg3 ==>|failed| cg3; cg3 ==> c1; c1 ==> compensated', 'a refusal in a group');
SELECT is(route(ran('trip', '{"refuse": "action gift", "gift": true}')),
          :'forward' || 'sg3 ==> s5; s5 ==>|failed| cg3; cg3 ==> c1; c1 ==> compensated',
          'a refused step is not compensated itself');

SELECT ran('trip', '{"refuse": ["action pay", "compensation own"]}') AS stuck \gset
SELECT is(route(:'stuck'), :'forward' || 'sg3 ==> s5; s5 ==> s6; s6 ==>|failed| c5; c5 ==> cg3; cg3 ==> c1',
          'a stuck path stops short of the end');
SELECT is(marks(:'stuck'),
          'class c3,c4,s1,s2,s3,s4,started done; class s6 failed; class c5,s5 skipped; class c1 stuck',
          'each node says how it went');

SELECT picture(:'stuck') AS before \gset
SELECT saga.define('trip', ARRAY[saga.step('pay', work(), pivot => true)]);
SELECT is(picture(:'stuck'), :'before', 'an instance is drawn on its own version');
SELECT is(lines(saga.diagram('trip'), '^version|-->'), 'version 2`"]); started --> s1; s1 --> completed',
          'and a saga on its latest');

SELECT saga.define('names', ARRAY[saga.step('a"] %% <b>`x`; _y_ direction TB', work())]);
SELECT is(lines(saga.diagram('names'), '^ +s1\['),
          's1["`**a#34;#93; #37;#37; #60;b#62;#96;x#96;#59; #95;y#95; directio#110; TB**',
          'a name stays text');

SELECT saga.define('long', ARRAY(SELECT saga.step('step ' || n, work(), work()) FROM generate_series(1, 1000) n));
SELECT is(regexp_count(picture(ran('long', '{"refuse": "action step 1000"}')), '==>'), 2000,
          'the longest saga is drawn');

SELECT throws_ok($$SELECT saga.diagram('nothing')$$, '42704', 'saga "nothing" is not defined');
SELECT throws_ok($$SELECT saga.diagram(NULL)$$, '22004', 'argument "name" must not be null');
SELECT throws_ok(format($$SELECT saga.diagram('small', %L)$$, :'stuck'), '42704',
                 format('saga "small" has no instance %s', :'stuck'), 'an instance of another saga');

SELECT * FROM finish();
ROLLBACK;
