"""Create Order across four services, run by "make demo-choreography" on a throw-away server.

The services are the SQL files beside this one.  This only sets them up, places orders and looks on.
"""

from pathlib import Path

import screen
from session import Session

SERVICES = ("orders", "consumers", "kitchen", "accounting")


def install() -> dict[str, Session]:
    """Gives each service a database of its own."""
    server = Session()
    for name in SERVICES:
        server.db.execute(f"CREATE DATABASE {name}")
    server.db.close()

    services = {name: Session(name) for name in SERVICES}
    for name, service in services.items():
        for script in "common", name:
            service.db.execute(Path(__file__).with_name(f"{script}.sql").read_text())
    return services


class Choreography:
    def __init__(self) -> None:
        self.services = install()
        self.orders = self.services["orders"]

    def run(self) -> None:
        screen.heading("Four services, each with its own database, and no broker or coordinator")
        screen.show("Each reacts to the others' events. The statements below run in Order's.")

        screen.heading("1. All is well")
        screen.say("Accounting charges the card when both the ticket and the customer are there.")
        self.order()

        screen.heading("2. An invalid customer")
        screen.say("The kitchen rejects its ticket, whether or not it has created it yet.")
        self.order(customer="stranger")

        screen.heading("3. An invalid restaurant")
        screen.say("The customer is verified, but with no ticket the card is never charged.")
        self.order(restaurant="closed down")

        screen.heading("4. A declined card")
        screen.say("The ticket that was waiting is rejected, and then the order.")
        self.order(card="maxed out")

    def order(
        self, customer: str = "regular", restaurant: str = "trattoria", card: str = "good"
    ) -> None:
        call = f"SELECT create_order('{customer}', '{restaurant}', '{card}', total => 25);"
        [(order,)] = self.orders.sql(call).fetchall()
        self.orders.wait_for(f"SELECT status <> 'APPROVAL_PENDING' FROM orders WHERE id = {order}")
        self.wait_for_stragglers()

        self.orders.query(f"""
            WITH trace AS (SELECT * FROM outbox.trace('order-{order}'))
            SELECT e.source, e.topic, cause.topic AS caused_by, e.payload ->> 'reason' AS reason
            FROM trace e LEFT JOIN trace cause ON cause.id = e.caused_by ORDER BY e.depth, e.seq;
        """)
        states = [
            self.status("orders", f"orders WHERE id = {order}"),
            self.status("kitchen", f"tickets WHERE order_id = {order}"),
            self.status("accounting", f"authorizations WHERE order_id = {order}"),
        ]
        print()
        screen.result("order {}, ticket {}, authorization {}".format(*states))

    def wait_for_stragglers(self) -> None:
        """A rejection can be back before the other services have even heard of the order."""
        for service in self.services.values():
            service.wait_for("SELECT outbox.wait('react')")
            service.wait_for("SELECT bool_and(outbox.wait(name)) FROM outbox.status")

    def status(self, service: str, row: str) -> object:
        [(status,)] = self.services[service].db.execute(f"SELECT status FROM {row}").fetchall()
        return status


if __name__ == "__main__":
    Choreography().run()
