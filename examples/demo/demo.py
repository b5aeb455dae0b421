"""A tour of outbox_saga, run by "make demo" on a throw-away server.

Every statement that it shows is run as shown, and every result is read from the server or
from the warehouse's socket.
"""

import json
import queue
import sys
from pathlib import Path

import psycopg

import screen
from session import PATIENCE, Session
from warehouse import Warehouse


class Demo(Session):
    def __init__(self) -> None:
        super().__init__()
        self.listener = psycopg.connect(autocommit=True)
        self.warehouse = Warehouse()

    def run(self) -> None:
        self.db.execute(Path(__file__).with_name("shop.sql").read_text())
        self.subscribe()
        self.commit()
        self.roll_back()
        self.outage()
        self.define_saga()
        self.saga_completes()
        self.saga_compensates()
        screen.heading('That is the tour. "make psql" opens a prompt on a server like this one.')

    def subscribe(self) -> None:
        screen.heading("1. Turn a table's changes into messages")
        screen.say("A warehouse service wants them by webhook, and a dashboard by NOTIFY.")
        url = f"http://127.0.0.1:{self.warehouse.port}/orders"
        self.sql(f"""
            CREATE EXTENSION outbox_saga;
            SELECT outbox.capture('orders');
            SELECT outbox.subscribe('warehouse', 'orders.*', outbox.http('{url}'));
            SELECT outbox.subscribe('dashboard', 'orders.*', outbox.notify('orders'));
        """)
        self.listener.execute("LISTEN orders")

    def commit(self) -> None:
        screen.heading("2. A commit sends its message")
        screen.say("The application only writes its row. The message commits with it.")
        self.sql("INSERT INTO orders VALUES (1, 'kettle');")
        self.show_webhooks(1)
        notification = next(self.listener.notifies(timeout=PATIENCE, stop_after=1), None)
        if notification is None:
            sys.exit("demo: no notification arrived")
        screen.result(f"dashboard <- NOTIFY {notification.payload}")

    def roll_back(self) -> None:
        screen.heading("3. A rollback sends nothing")
        screen.say("Order 2 is rolled back, so the next that the warehouse hears of is order 3.")
        self.sql("BEGIN; INSERT INTO orders VALUES (2, 'toaster'); ROLLBACK;")
        self.sql("INSERT INTO orders VALUES (3, 'whisk');")
        self.show_webhooks(1)

    def outage(self) -> None:
        screen.heading("4. An outage loses nothing")
        screen.say("The warehouse goes down. The shop carries on, and its messages wait.")
        self.wait_for("SELECT outbox.wait('warehouse')")
        self.warehouse.stop()
        self.sql("INSERT INTO orders VALUES (4, 'ladle');")
        self.sql("UPDATE orders SET status = 'paid' WHERE id = 4;")
        self.sql("UPDATE orders SET status = 'shipped' WHERE id = 4;")
        self.wait_for("SELECT last_error IS NOT NULL FROM outbox.status WHERE name = 'warehouse'")
        self.query("SELECT state, backlog, last_error FROM outbox.status WHERE name = 'warehouse';")

        screen.say("It comes back, and gets what it missed, in order.")
        self.warehouse.start()
        self.show_webhooks(3)
        self.wait_for("SELECT outbox.wait('warehouse')")
        self.query("SELECT state, backlog FROM outbox.status WHERE name = 'warehouse';")

    def define_saga(self) -> None:
        screen.heading("5. Define a saga")
        screen.say("Each step is a transaction. Until the pivot succeeds, all can be undone.")
        self.sql("""
            SELECT saga.define('checkout', ARRAY[
              saga.step('order',   saga.call('create_order'),  saga.call('reject_order')),
              saga.step('reserve', saga.call('reserve_stock'), saga.call('release_stock')),
              saga.step('charge',  saga.call('charge_card'),   pivot => true),
              saga.step('approve', saga.call('approve_order'))]);
        """)

    def saga_completes(self) -> None:
        screen.heading("6. A good card: the saga completes")
        screen.say("There are ten teapots in stock.")
        self.check_out(order=5, card="good")

    def saga_compensates(self) -> None:
        screen.heading("7. A declined card: the saga compensates")
        screen.say("The steps before the charge are undone in reverse, and the teapot goes back.")
        self.check_out(order=6, card="expired")

    def check_out(self, order: int, card: str) -> None:
        data = json.dumps({"order": order, "item": "teapot", "card": card})
        [(saga,)] = self.sql(f"SELECT saga.start('checkout', '{data}');").fetchall()
        self.query(f"SELECT saga.wait('{saga}') AS status;")
        self.query(
            "SELECT step, phase, outcome, error FROM saga.history\n"
            f"WHERE instance = '{saga}' ORDER BY number;"
        )
        self.query(
            f"SELECT status, available FROM orders JOIN stock USING (item) WHERE id = {order};"
        )

    def show_webhooks(self, count: int) -> None:
        for _ in range(count):
            try:
                event = self.warehouse.events.get(timeout=PATIENCE)
            except queue.Empty:
                sys.exit("demo: no webhook arrived")
            screen.result(f"warehouse <- POST {event['type']} {json.dumps(event['data']['new'])}")


if __name__ == "__main__":
    Demo().run()
