-- An unsettled message with the id that the page discards.
SELECT outbox.subscribe('billing', 'order.*', outbox.pull());
SELECT inbox.receive('{"specversion": "1.0", "id": "01a2d79c-01fb-7e41-a9e3-1f84a2567faf",
                       "source": "/elsewhere", "type": "order.created"}');
