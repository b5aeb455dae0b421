"""outbox.erase() blanks a key's messages wherever they are kept, and nothing else."""

import psycopg
import pytest

from harness import Hang, Response, wait_until
from logs import subscribe


def tell(db, key, secret, delay=None):
    db.sql(
        "SELECT outbox.publish('t', %s, %s, %s, now() + %s::interval)",
        [{"name": secret}, key, {"name": secret[:100]}, delay],
    )


def dump(db):
    return db.server.run("pg_dump", "--data-only", dbname=db.name)


def test_only_that_key_is_blanked_in_the_log_and_among_the_delayed(db):
    db.sql("SELECT outbox.subscribe('pin', '*', outbox.pull())")
    db.sql("SET outbox_saga.log_retention = 0")
    keys = ["a\tb", "a\\tb", "a", None, "a\tb"]
    for size in 1, 5000:
        with db.transaction():
            for key in keys:
                tell(db, key, "confidential" * size if key == "a\tb" else "public")
        db.sql("CALL outbox.maintain()")
    tell(db, "a\tb", "confidential", "1 h")
    before = db.dicts("SELECT * FROM outbox.read(0)")
    assert "confidential" in dump(db)

    db.sql("SELECT outbox.erase(%s)", ["a\tb"])
    blank = {"payload": None, "attributes": None}
    assert db.dicts("SELECT * FROM outbox.read(0)") == [
        message | blank if message["key"] == "a\tb" else message for message in before
    ]
    assert "confidential" not in dump(db)
    assert db.one("SELECT count(*) FROM outbox.delayed") == 1


def test_messages_set_aside_are_blanked_with_their_error(db, receiver):
    subscribe(db, receiver)
    receiver.answer = lambda request: Response(400, request.body)
    tell(db, "k", "confidential")
    tell(db, "k", "confidential")
    wait_until(lambda: len(db.sql("SELECT id FROM outbox.failures")) == 2)
    assert "confidential" in dump(db)

    db.sql("SELECT outbox.erase('k')")
    assert "confidential" not in dump(db)
    receiver.answer = lambda request: 400 if b"confidential" in request.body else 200
    assert [request.json["data"] for request in receiver.wait_for_accepted(2)] == [None, None]


@pytest.mark.parametrize("answer", [200, 400])
def test_relay_forgets_what_it_had_read(db, receiver, answer):
    subscribe(db, receiver)
    hang = Hang(then=answer)
    receiver.answer_next(hang)
    with db.transaction():
        for _ in range(3):
            tell(db, "k", "confidential")
    receiver.wait_for(1)

    db.sql("SELECT outbox.erase('k')")
    hang.release()
    assert db.one("SELECT outbox.wait('hook')")
    assert len({request.json["id"] for request in receiver.requests}) == 3
    assert not [request for request in receiver.requests[1:] if b"confidential" in request.body]
    assert "confidential" not in dump(db)


def test_erase_refuses_what_it_cannot_do(db):
    with pytest.raises(psycopg.errors.NullValueNotAllowed):
        db.sql("SELECT outbox.erase(NULL)")
    db.sql("SET default_transaction_isolation = 'repeatable read'")
    with pytest.raises(psycopg.errors.InvalidTransactionState, match="READ COMMITTED"):
        db.sql("SELECT outbox.erase('k')")
