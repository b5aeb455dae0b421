"""Many subscriptions, which share the relay's reading of the log."""

from types import SimpleNamespace

from harness import Hang
from harness.delivery import accepted, carried, publish, publish_many, settle, subscribe


def test_subscriptions_that_stand_apart_each_get_their_own_in_order(db, receiver):
    """Their backlogs are several windows long, and start at different places."""
    count, rounds, run = 100, 8, 10
    stalled = Hang()
    receiver.answer = stalled
    with db.transaction():
        for n in range(count):
            endpoint = SimpleNamespace(url=f"{receiver.url}/{n}")
            subscribe(db, endpoint, str(n), topics=f"{n}, all" if n < 6 else "none")

    topics = ["0", "1", "all", "2", "nobody's", "3", "0", "4"]
    expected = {f"/{n}": [] for n in range(6)}
    for index in range(rounds * len(topics)):
        topic, first = topics[index % len(topics)], index * run
        publish_many(db, run, "'k'", first=first, topic=topic, padding=5000)
        for path, messages in expected.items():
            if topic in ("all", path[1:]):
                messages += [("k", n) for n in range(first, first + run)]
    receiver.answer = 200
    stalled.release()

    for path, messages in expected.items():
        settle(db, path[1:])
        assert carried(*(r for r in receiver.requests if r.path == path)) == messages, path
    settle(db, str(count - 1))


def test_newcomer_gets_a_topic_that_nobody_wanted(db, receiver):
    subscribe(db, receiver, "first", topics="other")
    publish(db, "a", 1)
    settle(db, "first")
    subscribe(db, receiver, "second", topics="event")
    publish(db, "a", 2)
    settle(db, "second")
    assert accepted(receiver) == [("a", 2)]


def test_more_topics_than_the_relay_remembers_are_still_matched(db, receiver):
    subscribe(db, receiver, topics="*0000")
    db.sql(
        """SELECT count(outbox.publish(repeat('x', 200) || n,
                                       jsonb_build_object('key', 'k', 'n', n), 'k'))
           FROM generate_series(1, 50000) n"""
    )
    settle(db)
    assert accepted(receiver) == [("k", n) for n in range(10000, 50001, 10000)]
