"""Monitoring stays quick in a database that holds much."""

import time

SAGAS = 1_000_000


def test_metrics_and_doctor_with_a_million_sagas(make_server):
    db = make_server({"outbox_saga.enabled": False}).create_database()
    db.sql("SELECT saga.define('nap', ARRAY[saga.step('nap', saga.sleep('1 day'))])")
    db.sql("SELECT count(saga.start('nap')) FROM generate_series(1, %s)", [SAGAS])
    db.sql("VACUUM ANALYZE saga.instance")

    for query in "SELECT outbox.metrics()", "SELECT * FROM outbox.doctor()":
        began = time.monotonic()
        db.sql(query)
        seconds = time.monotonic() - began
        print(f"{query}: {seconds:.2f} s")
        assert seconds < 2
    assert f'status="running"}} {SAGAS}\n' in db.one("SELECT outbox.metrics()")
