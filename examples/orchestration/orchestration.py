"""Create Order, a saga across four services, run by "make demo-orchestration".

Each service has a database of its own, on a throw-away server, and the .sql file of its name.
Every statement that this shows is run as shown, and every result is read from those databases.
"""

import json
from pathlib import Path

import psycopg

import screen
from accounting import Accounting
from session import Session

GOOD_ORDER = {"consumer": "alice", "dish": "ramen", "card": "good"}


class Orchestration(Session):
    """A session in the order service's database."""

    def __init__(self) -> None:
        self.server = psycopg.connect(autocommit=True)
        for service in ("orders", "consumers", "kitchen", "accounting"):
            self.server.execute(f"CREATE DATABASE {service}")
            with psycopg.connect(dbname=service) as db:
                db.execute("CREATE EXTENSION outbox_saga")
                db.execute(Path(__file__).with_name(f"{service}.sql").read_text())
        self.accounting = Accounting()
        super().__init__("orders")

    def run(self) -> None:
        self.define()
        self.approval()
        self.consumer_refuses()
        self.restaurant_refuses()
        self.card_is_declined()
        self.kitchen_goes_down()
        self.saga_gets_stuck()
        self.compare_books()

    def define(self) -> None:
        screen.heading("1. Three participants and a saga")
        screen.say("Two of them are PostgreSQL databases. Accounting is an HTTP service.")
        place = f"host={self.server.info.host} port={self.server.info.port}"
        self.sql(f"""
            SELECT saga.participant('consumer',   outbox.postgres('dbname=consumers {place}'));
            SELECT saga.participant('kitchen',    outbox.postgres('dbname=kitchen {place}'));
            SELECT saga.participant('accounting', outbox.http('{self.accounting.url}/{{command}}'));
        """)
        screen.say(
            "The card is the pivot: what comes before can be undone, what follows must work."
        )
        self.sql("""
            SELECT saga.define('create_order', ARRAY[
              saga.step('create_order',    saga.call('create_order'),
                           compensation => saga.call('reject_order')),
              saga.step('verify_consumer', saga.command('consumer', 'verify')),
              saga.step('create_ticket',   saga.command('kitchen', 'create_ticket'),
                           compensation => saga.command('kitchen', 'reject_ticket')),
              saga.step('authorize_card',  saga.command('accounting', 'authorize'),
                           pivot => true, timeout => '5 s'),
              saga.step('approve_ticket',  saga.command('kitchen', 'approve_ticket')),
              saga.step('approve_order',   saga.call('approve_order'))]);
        """)

    def approval(self) -> None:
        screen.heading("2. Everybody agrees")
        screen.say("The kitchen's reply brings the ticket and the total, which later steps use.")
        self.follow(self.start(1))

    def consumer_refuses(self) -> None:
        screen.heading("3. The consumer service refuses")
        screen.say("There is only the order to undo.")
        self.follow(self.start(2, consumer="mallory"))

    def restaurant_refuses(self) -> None:
        screen.heading("4. The restaurant refuses")
        screen.say("A refusal has had no effect, so there is no ticket to reject.")
        self.follow(self.start(3, dish="haggis"))

    def card_is_declined(self) -> None:
        screen.heading("5. The card is declined")
        screen.say("Accounting answers 402. The ticket is rejected, and then the order.")
        self.follow(self.start(4, card="expired"))

    def kitchen_goes_down(self) -> None:
        screen.heading("6. The kitchen goes down")
        screen.say("An outage is not a refusal. The saga waits.")
        self.server.execute("ALTER DATABASE kitchen ALLOW_CONNECTIONS false")
        self.server.execute("""SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
                               WHERE datname = 'kitchen' AND backend_type = 'client backend'""")
        saga = self.start(5)
        self.wait_for("SELECT state = 'unavailable' FROM outbox.status WHERE name = 'kitchen'")
        self.query(f"SELECT status, step FROM saga.instances WHERE id = {saga};")
        self.query("SELECT state, backlog FROM outbox.status WHERE name = 'kitchen';")

        screen.say("It comes back, and the saga goes on by itself.")
        self.server.execute("ALTER DATABASE kitchen ALLOW_CONNECTIONS true")
        self.follow(saga)

    def saga_gets_stuck(self) -> None:
        screen.heading("7. Accounting's answers get lost")
        screen.say(
            "Was the card charged? The saga cannot know, so at its timeout it stops and asks."
        )
        self.accounting.loses_answers = True
        saga = self.start(6)
        self.follow(saga)

        screen.say("Whoever is on call looks in accounting's books: yes, and only once.")
        Session("accounting").query("SELECT * FROM authorizations WHERE order_id = 6;")
        screen.say("They tell the saga, which does the rest.")
        self.sql(f"SELECT saga.resolve({saga}, ok => true, note => 'seen in the books');")
        self.follow(saga)

    def compare_books(self) -> None:
        screen.heading("8. No transaction spanned two databases, and yet they agree")
        screen.say("Orders, kitchen and accounting:")
        self.query("SELECT id, status FROM orders ORDER BY id;")
        Session("kitchen").query("SELECT order_id, status FROM tickets ORDER BY order_id;")
        Session("accounting").query("SELECT * FROM authorizations ORDER BY order_id;")

    def start(self, order: int, **unusual: str) -> str:
        """Returns an SQL expression for the saga's id."""
        data = json.dumps({"order": order} | GOOD_ORDER | unusual)
        self.sql(f"SELECT saga.start('create_order', '{data}', key => '{order}');")
        return f"saga.find('create_order', '{order}')"

    def follow(self, saga: str) -> None:
        self.query(f"SELECT saga.wait({saga}) AS status;")
        self.query(f"""
            SELECT step, phase, outcome, left(coalesce(error, result::text), 50) AS answer
            FROM saga.history WHERE instance = {saga} AND outcome <> 'sent'
            ORDER BY number;
        """)


if __name__ == "__main__":
    Orchestration().run()
