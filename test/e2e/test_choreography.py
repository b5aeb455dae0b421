"""examples/choreography ends right, whatever the order of events and whenever the server dies."""

import itertools
import os
import random
import re
from unittest import mock

import pytest

from choreography import SERVICES, install
from harness import wait_until
from harness.delivery import settle
from test_demo import run_example

APPROVED = ("APPROVED", "AWAITING_ACCEPTANCE", "AUTHORIZED")
CANCELLED = ("REJECTED", "REJECTED", "CANCELLED")
DECLINED = ("REJECTED", "REJECTED", "DECLINED")


class Town:
    def __init__(self, server):
        with mock.patch.dict(os.environ, server.client_environment()):
            for session in install().values():
                session.db.close()
        self.dbs = {name: server.database(name) for name in SERVICES}
        self.orders, self.consumers, self.kitchen, self.accounting = self.dbs.values()

    def order(self, customer="regular", restaurant="trattoria", card="good"):
        return self.orders.one("SELECT create_order(%s, %s, %s, 25)", [customer, restaurant, card])

    def states(self, order):
        """Of the order, its ticket and its authorization."""
        return tuple(
            db.one(f"SELECT (SELECT status FROM {row} = %s)", [order])
            for db, row in (
                (self.orders, "orders WHERE id"),
                (self.kitchen, "tickets WHERE order_id"),
                (self.accounting, "authorizations WHERE order_id"),
            )
        )

    def wait_for(self, order, states):
        wait_until(lambda: self.states(order) == states, 60, describe=lambda: self.states(order))

    def charged(self):
        return self.accounting.one("SELECT 100000 - sum(credit) FROM cards")

    def events(self):
        return self.orders.one("SELECT count(*) FROM outbox.messages")


def test_example_prints_each_trace_and_outcome_on_a_stock_server(server):
    output = run_example(server, "choreography/choreography.py")
    outcomes = re.findall(r"order (\w+), ticket (\w+), authorization (\w+)", output)
    assert outcomes == [APPROVED, CANCELLED, CANCELLED, DECLINED]

    approved, *rejected = re.split(r"\n\d\. ", output)[1:]
    trace = re.findall(r"^ +/(\w+) +(\S+) *(\S*)$", approved, re.MULTILINE)
    [card] = [row for row in trace if row[1] == "card.authorized"]
    assert card[2] in ("order.created", "consumer.verified", "ticket.created")
    assert sorted(trace) == [
        ("accounting", "card.authorized", card[2]),
        ("consumers", "consumer.verified", "order.created"),
        ("kitchen", "ticket.approved", "card.authorized"),
        ("kitchen", "ticket.created", "order.created"),
        ("orders", "order.approved", "ticket.approved"),
        ("orders", "order.created", ""),
    ]
    reasons = [re.search(r"order\.rejected +ticket\.rejected +(.*)", each)[1] for each in rejected]
    assert reasons == ["invalid customer", "invalid restaurant", "card declined"]


def test_card_is_charged_by_the_last_of_three_events_in_every_order(server):
    town = Town(server)
    senders = {
        "order.created": town.orders,
        "consumer.verified": town.consumers,
        "ticket.created": town.kitchen,
    }
    arrived = "SELECT topic FROM outbox.messages WHERE key = %s::text ORDER BY seq LIMIT 3"
    for paid, topics in enumerate(itertools.permutations(senders)):
        for db in senders.values():
            settle(db, "to_accounting")
            db.sql("SELECT outbox.pause('to_accounting')")
        order = town.order()
        town.wait_for(order, ("APPROVAL_PENDING", "CREATE_PENDING", None))

        for topic in topics:
            assert town.charged() == 25 * paid
            senders[topic].sql("SELECT outbox.resume('to_accounting')")
            wait_until(lambda t=topic, o=order: t in town.accounting.column(arrived, [o]))
            settle(town.accounting, "react")
            if topic != topics[-1]:
                assert town.states(order) == ("APPROVAL_PENDING", "CREATE_PENDING", "PENDING")
        town.wait_for(order, APPROVED)
        assert tuple(town.accounting.column(arrived, [order])) == topics
    assert town.charged() == 25 * 6


def test_rejection_that_overtakes_its_order_still_holds(server):
    town = Town(server)
    town.orders.sql("SELECT outbox.pause('to_kitchen'), outbox.pause('to_accounting')")
    order = town.order(customer="stranger")
    town.wait_for(order, CANCELLED)
    for name in "kitchen", "accounting":
        town.orders.sql("SELECT outbox.resume(%s)", [f"to_{name}"])
        settle(town.orders, f"to_{name}")
        settle(town.dbs[name], "react")
    assert (town.states(order), town.charged()) == (CANCELLED, 0)


KINDS = [
    ({}, APPROVED),
    ({}, APPROVED),
    ({"customer": "stranger"}, CANCELLED),
    ({"restaurant": "closed down"}, CANCELLED),
    ({"customer": "stranger", "restaurant": "closed down"}, CANCELLED),
    ({"card": "maxed out"}, DECLINED),
]


@pytest.mark.parametrize("seed", [1, 2])
def test_every_order_ends_right_though_the_server_is_killed(make_server, seed):
    server = make_server()
    town, rng, expected = Town(server), random.Random(seed), {}
    for _ in range(6):
        # Every order gives the Order service at least three events to publish or receive.
        crash_at = town.events() + rng.randrange(3 * 20)
        for arguments, states in rng.choices(KINDS, k=20):
            expected[town.order(**arguments)] = states
        wait_until(lambda at=crash_at: town.events() >= at)
        server.crash()

    for order, states in expected.items():
        town.wait_for(order, states)
    assert town.charged() == 25 * list(expected.values()).count(APPROVED)
    twice = "SELECT key, topic FROM outbox.messages GROUP BY key, topic HAVING count(*) > 1"
    for db in town.dbs.values():
        assert db.sql(twice) == db.sql("SELECT * FROM outbox.failures") == []
