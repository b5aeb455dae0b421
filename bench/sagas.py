"""A saga of six steps, each one small local write."""

import time

from common import Database, Figures, medians, percentiles, print_table
from devcluster import Server

SAGAS = 20_000
STEPS = 6
ONE_AT_A_TIME = 300

STEP = """
CREATE TABLE effects (order_id bigint, at timestamptz DEFAULT now());
CREATE FUNCTION step(data jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO effects VALUES ((data ->> 'order_id')::bigint);
END $$;
"""

DEFINITION = f"""
SELECT saga.define('six', ARRAY(
    SELECT saga.step('step_' || n, saga.call('step')) FROM generate_series(1, {STEPS}) n));
"""

# No engine at all, and so a bound: a state row, a history row and a commit for each step.
BARE_LOOP = f"""
CREATE TABLE state (id bigint PRIMARY KEY, step int, data jsonb);
CREATE TABLE history (id bigint, step int, at timestamptz DEFAULT now(), PRIMARY KEY (id, step));
CREATE PROCEDURE run_all() LANGUAGE plpgsql AS $$
DECLARE
    given jsonb;
BEGIN
    FOR n IN 1 .. {SAGAS} LOOP
        given := jsonb_build_object('order_id', n);
        INSERT INTO state VALUES (n, 0, given);
        FOR s IN 1 .. {STEPS} LOOP
            PERFORM step(given);
            UPDATE state SET step = s WHERE id = n;
            INSERT INTO history VALUES (n, s);
            COMMIT;
        END LOOP;
    END LOOP;
END $$;
"""


def engine(db: Database) -> Figures:
    db.sql(STEP + DEFINITION)
    start = time.perf_counter()
    last = db.one(f"""SELECT (array_agg(saga.start('six', data)))[{SAGAS}]
                      FROM generate_series(1, {SAGAS}) n, jsonb_build_object('order_id', n) data""")
    db.expect(f"SELECT saga.wait('{last}', '10 min')", "completed")
    while db.one("SELECT count(*) FROM effects") < SAGAS * STEPS:
        time.sleep(0.005)
    rate = SAGAS / (time.perf_counter() - start)

    milliseconds = []
    for n in range(ONE_AT_A_TIME):
        start = time.perf_counter()
        saga = db.one(f"SELECT saga.start('six', jsonb_build_object('order_id', {n}))")
        db.expect(f"SELECT saga.wait('{saga}')", "completed")
        milliseconds.append(1e3 * (time.perf_counter() - start))
    db.expect("SELECT count(*) FROM effects", (SAGAS + ONE_AT_A_TIME) * STEPS)
    return {"sagas/s": rate} | percentiles(milliseconds)


def bare_loop(db: Database) -> Figures:
    db.sql(STEP + BARE_LOOP)
    db.sql("SET synchronous_commit = off")
    seconds = db.timed("CALL run_all()")
    db.expect("SELECT count(*) FROM effects", SAGAS * STEPS)
    return {"sagas/s": SAGAS / seconds}


def run(server: Server, rounds: int) -> None:
    cases = {"`saga.start`": engine, "a bare PL/pgSQL loop": bare_loop}
    print_table("Six local steps", medians(server, rounds, cases))
