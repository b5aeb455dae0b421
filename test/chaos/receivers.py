"""HTTP endpoints that fail, hang and reset, and record what they were sent."""

import json
import time

import psycopg

from harness import Drop, Receiver, Reset, Response

TIMEOUT = 1  # of a request, in seconds


def token_of(payload):
    return payload.get("new", payload)["token"]


class Flaky(Receiver):
    """Goes wrong for a share of the requests, before or after it has done their work."""

    def __init__(self, random, share):
        super().__init__()
        self.random = random
        self.share = share
        self.answer = self._answer

    def _answer(self, request):
        body, request.body = json.loads(request.body), b""
        if self.random.random() >= self.share:
            return self.work(body)
        if self.random.random() < 0.1:
            time.sleep(TIMEOUT * 1.2)
        if self.random.random() < 0.5:
            self.work(body)
        else:
            self.decline(body)
        return self.random.choice([500, 500, 503, 429, Reset(), Drop()])

    def decline(self, body):
        pass


class Webhook(Flaky):
    """`taken` and `declined` have a token and an id for each event, in order of arrival."""

    def __init__(self, random, share):
        self.taken = []
        self.declined = []
        super().__init__(random, share)

    def work(self, body):
        self.taken.extend(self._records(body))
        return 200

    def decline(self, body):
        self.declined.extend(self._records(body))

    @staticmethod
    def _records(body):
        events = body if isinstance(body, list) else [body]
        return [(token_of(event["data"]), event["id"]) for event in events]


class Participant(Flaky):
    """A service that runs commands behind the barrier of its database."""

    def __init__(self, random, share, site):
        self.site = site
        super().__init__(random, share)

    def work(self, body):
        try:
            [(reply,)] = self.site.sql("SELECT saga.execute(%s)", [json.dumps(body)])
        except psycopg.Error:
            return 500
        return Response(200 if reply["ok"] else 422, json.dumps(reply["data"]))
