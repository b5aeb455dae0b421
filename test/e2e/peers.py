"""What the tests of delivery to another database share."""

from psycopg.sql import SQL, Identifier

from webhooks import QUICK


def postgres(conninfo, **options):
    """A call of outbox.postgres(), spelt out as a migration would have it."""
    named = [SQL(", {} => {}").format(Identifier(name), value) for name, value in options.items()]
    return SQL("outbox.postgres({}{})").format(conninfo, SQL("").join(named))


def subscribe(db, conninfo, *, name="hook", retry=QUICK, forward=False, **options):
    call = SQL("SELECT outbox.subscribe({}, '*', {}, retry => {}, forward => {})")
    db.sql(call.format(name, postgres(conninfo, **options), SQL(retry), forward))


def received(far):
    return far.column("SELECT payload FROM outbox.messages ORDER BY seq")


def connections(far):
    """The processes that serve a relay."""
    query = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
               AND application_name = 'outbox_saga' AND backend_type = 'client backend'"""
    return far.column(query)


def record_effects(far):
    far.sql("""
        CREATE TABLE effects (n serial, key text, payload jsonb);
        CREATE FUNCTION apply(m outbox.message) RETURNS void LANGUAGE sql
            AS 'INSERT INTO public.effects (key, payload) VALUES (m.key, m.payload)';
        SELECT outbox.subscribe('apply', '*', outbox.handler('apply'))""")
