"""What the tests of the inbox share."""

import json
import uuid


def event(id=None, **members):
    """A CloudEvent with only the attributes that are required, and these members."""
    id = str(uuid.uuid4()) if id is None else id
    return {"specversion": "1.0", "id": id, "source": "/shop", "type": "order.placed"} | members


def receive(connection, events):
    return connection.one("SELECT inbox.receive(%s)", [json.dumps(events)])


def stored(db, columns="*"):
    return db.dicts(f"SELECT {columns} FROM outbox.messages ORDER BY seq")
