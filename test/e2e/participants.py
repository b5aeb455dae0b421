"""A saga whose middle step is a command, and a kitchen that can serve it."""

from harness import Response, wait_until
from harness.delivery import QUICK

KITCHEN = """
CREATE TABLE tickets (n serial, status text);
CREATE FUNCTION cook(data jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    IF data ? 'refuse' AND NOT EXISTS (SELECT FROM public.tickets WHERE status = 'open') THEN
        RAISE 'closed';
    END IF;
    INSERT INTO public.tickets (status) VALUES ('cooking');
    RETURN '{"ticket": 7}';
END
$$;
CREATE PROCEDURE scrap(data jsonb) LANGUAGE sql AS $$
    UPDATE public.tickets SET status = 'scrapped'
$$;
SELECT saga.serve('kitchen.cook', 'cook'), saga.serve('kitchen.scrap', 'scrap');
"""


class Orders:
    """The saga's database."""

    def __init__(self, db):
        self.db = db
        db.sql("CREATE TABLE effects (n serial, what text)")
        db.sql("""CREATE PROCEDURE note(data jsonb) LANGUAGE sql AS $$
                      INSERT INTO public.effects (what)
                      SELECT step || ' ' || phase FROM saga.current()
                  $$""")

    def declare(self, destination, *parameters, retry=QUICK, more="", timeout="1 min"):
        """`destination` is SQL, or a receiver."""
        if not isinstance(destination, str):
            destination, parameters = "outbox.http(%s)", [destination.url + "/{command}"]
        self.db.sql(
            f"SELECT saga.participant('kitchen', {destination}, retry => {retry} {more})",
            parameters or None,
        )
        self.define(timeout)

    def define(self, timeout):
        self.db.sql(
            """SELECT saga.define('s', ARRAY[
                   saga.step('open', saga.call('note'), saga.call('note')),
                   saga.step('cook', saga.command('kitchen', 'cook'),
                             saga.command('kitchen', 'scrap'), timeout => %s),
                   saga.step('close', saga.call('note'), pivot => true)])""",
            [timeout],
        )

    def start(self, data=None):
        return self.db.one("SELECT saga.start('s', %s)", [data or {}])

    def wait(self, instance):
        return self.db.one("SELECT saga.wait(%s)", [instance])

    def await_status(self, instance, status):
        wait_until(
            lambda: self.get(instance, "status") == status, describe=lambda: self.story(instance)
        )

    def get(self, instance, column):
        return self.db.one(f"SELECT {column} FROM saga.instances WHERE id = %s", [instance])

    def story(self, instance):
        return self.db.dicts(
            """SELECT phase, outcome, error, result FROM saga.history
               WHERE instance = %s AND step = 'cook' ORDER BY number""",
            [instance],
        )

    def errors(self, instance):
        return " ".join(row["error"] or "" for row in self.story(instance))

    def effects(self):
        return self.db.column("SELECT what FROM effects ORDER BY n")

    def poll(self, connection=None):
        """Waits for one command."""
        (command,) = (connection or self.db).dicts(
            "SELECT * FROM outbox.poll('kitchen', 1, '30 s')"
        )
        return command


class Kitchen:
    """A participant's database, with the barrier."""

    def __init__(self, db):
        self.db = db
        db.sql(KITCHEN)

    def answer(self, request):
        """As an HTTP service in front of it would."""
        with self.db.connect() as connection:
            reply = connection.one("SELECT saga.execute(%s)", [request.body.decode()])
        return Response(200 if reply["ok"] else 422, reply["data"])

    def tickets(self):
        return self.db.column("SELECT status FROM tickets ORDER BY n")


COMPLETED = ["open action", "close action"]
COMPENSATED = ["open action", "open compensation"]


def paths(receiver):
    return [request.path for request in receiver.requests]
