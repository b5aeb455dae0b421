"""A promoted standby carries on by itself, and a server stops whatever its workers wait for."""

import time

import pytest

from harness import Hang, wait_until
from logs import AT_ONCE, arrived, prepare, publish, subscribe
from unfinished import Unfinished

OURS = "SELECT backend_type FROM pg_stat_activity WHERE backend_type LIKE 'outbox_saga%'"


def add_standby(make_server, primary, *, synchronous):
    standby = make_server(standby_of=primary)
    if synchronous:
        primary.configure({"synchronous_standby_names": "*"})
        primary.reload()
    state = "sync" if synchronous else "async"
    wait_until(
        lambda: primary.admin.column("SELECT sync_state FROM pg_stat_replication") == [state]
    )
    return standby


@pytest.mark.parametrize("synchronous", [False, True], ids=["asynchronous", "synchronous"])
def test_promoted_standby_finishes_all_work(make_server, make_receiver, synchronous):
    primary = make_server()
    db = primary.create_database()
    standby = add_standby(make_server, primary, synchronous=synchronous)
    work = Unfinished(db, make_receiver)
    if not synchronous:
        standby.wait_for_replay(primary)
    primary.stop("immediate")

    heir = standby.database(db.name)
    work.open(heir)
    assert standby.admin.column(OURS) == []
    standby.promote()
    work.assert_finishes(heir)


def test_transaction_prepared_on_the_old_primary_is_acted_on_at_its_commit(make_server, receiver):
    primary = make_server()
    db = primary.create_database()
    standby = add_standby(make_server, primary, synchronous=True)
    subscribe(db, receiver)
    prepare(db, "in doubt", "prepared")
    publish(db, "behind it")
    primary.stop("immediate")
    standby.promote()

    heir = standby.database(db.name)
    assert not heir.one("SELECT outbox.wait('hook', '200 ms')")
    heir.sql("COMMIT PREPARED 'in doubt'")
    assert arrived(receiver, 2) == ["prepared", "behind it"]


@pytest.mark.parametrize("standby_is_dead", [False, True])
def test_fast_shutdown_waits_for_no_endpoint_step_or_standby(
    make_server, receiver, standby_is_dead
):
    server = make_server()
    db = server.create_database()
    standby = add_standby(make_server, server, synchronous=True) if standby_is_dead else None
    receiver.answer_next(Hang())
    subscribe(db, receiver)
    db.sql("""
        CREATE FUNCTION stubborn(jsonb) RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            LOOP
                BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled OR OTHERS THEN END;
            END LOOP;
        END
        $$;
        SELECT saga.define('s', ARRAY[saga.step('a', saga.call('stubborn'))]), saga.start('s')
    """)
    publish(db, "hung")
    receiver.wait_for(1)
    wait_until(lambda: db.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    if standby:
        standby.stop("immediate")
        db.sql("SET synchronous_commit = local")
        publish(db, "unreplicated", key="other")
        assert not db.one("SELECT outbox.wait('hook', '100 ms')")

    began = time.monotonic()
    server.stop("fast")
    assert time.monotonic() - began < AT_ONCE
    assert "database system is shut down" in server.log_tail(lines=3)
    assert arrived(receiver) == ["hung"]
