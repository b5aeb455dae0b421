"""Sagas whose local steps note that they ran."""

from harness import wait_until

# act() notes that it ran, then runs the PL/pgSQL that the data has under "step" or "undo step".
SCHEMA = """
CREATE TABLE effects (n serial, instance uuid, what text, role name DEFAULT current_user);
GRANT ALL ON effects, effects_n_seq TO PUBLIC;
GRANT USAGE ON SCHEMA saga TO PUBLIC;
GRANT EXECUTE ON FUNCTION saga.current TO PUBLIC;
CREATE FUNCTION act(data jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    here record := saga.current();
    what text := CASE here.phase WHEN 'action' THEN '' ELSE 'undo ' END || here.step;
BEGIN
    INSERT INTO public.effects (instance, what) VALUES (here.instance, what);
    IF data ? what THEN
        EXECUTE format('DO %L', 'BEGIN ' || (data ->> what) || '; END');
    END IF;
END
$$;
"""

QUICKLY = "retry => outbox.backoff('5 ms', '20 ms')"
NO = "RAISE 'no'"
GATE = "PERFORM pg_advisory_xact_lock(1)"


class Sagas:
    def __init__(self, db):
        self.db = db
        db.sql(SCHEMA)
        self.define("s", undoable("a"), undoable("b"), step("c", "pivot => true"), step("d"))

    def define(self, name, *steps, options="NULL"):
        return self.db.one(f"SELECT saga.define('{name}', ARRAY[{', '.join(steps)}], {options})")

    def start(self, data=None, name="s"):
        return self.db.one("SELECT saga.start(%s, %s)", [name, data or {}])

    def story(self, instance):
        """Waits, and returns the status followed by the effects that remain."""
        status = self.db.one("SELECT saga.wait(%s)", [instance])
        effects = "SELECT what FROM effects WHERE instance = %s ORDER BY n"
        return [status, *self.db.column(effects, [instance])]

    def error(self, instance):
        return self.db.one("SELECT error FROM saga.instances WHERE id = %s", [instance]) or ""

    def outcomes(self, instance, name):
        query = "SELECT outcome FROM saga.history WHERE instance = %s AND step = %s ORDER BY number"
        return self.db.column(query, [instance, name])

    def wait_at_gate(self):
        waiting = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
        wait_until(lambda: self.db.column(waiting))
        return self.db.one(waiting)


def step(name, *options):
    return f"saga.step({', '.join([repr(name), 'saga.call($$act$$)', *options, QUICKLY])})"


def undoable(name, *options):
    return step(name, "compensation => saga.call('act')", *options)
