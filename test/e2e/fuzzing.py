"""A seeded fuzzer that mutates examples, and the judge of what the server makes of them."""

import json
import os
import time
from collections import Counter
from random import Random

import psycopg
from psycopg.pq import DiagnosticField

SEED = os.environ.get("FUZZ_SEED", "1")
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
SLOW_SECONDS = 2
LARGEST = 300_000  # characters; enough for quadratic work to be slow

SPLINTERS = [
    *"\"'\\{}[]$*,.:;=/?#@%&+-_ \t\r\n\f\v\x01\x7f0aZé\u2028\ufeffİ😀",
    *["${", "${a}", "{}", "{key}", "..", "%00", "%zz", "%n", "%s", "\\N", "\\u0000", "\\ud800"],
    *["null", "-1", "65536", "2147483648", "9223372036854775808", "1e999999", "NaN", "infinity"],
]
VALUES = [None, True, 0, -1, 1.5, 2**31, 2**63, 1e308, "", " ", [], {}, [[]], [None], {"": ""}]
# Data, names, limits, and a signature or a password that does not do.
REFUSALS = ("22", "42", "54", "28", "2F", "0A")


class Fuzzer:
    def __init__(self, connection, name):
        self.connection = connection
        self.random = Random(f"{SEED} {name}")
        self.outcomes = Counter()
        connection.sql("SET statement_timeout = '30 s'")

    def text(self, examples):
        """One of the examples, with a few changes."""
        text = self.random.choice(examples)
        for _ in range(self.random.choice([0, 1, 1, 1, 2, 3, 8])):
            start = self.random.randint(0, len(text))
            end = start + self.random.choice([0, 0, 1, 1, 3, 10, len(text)])
            text = text[:start] + self._replace(text[start:end], examples) + text[end:]
        return text[:LARGEST]

    def value(self, value):
        """A value with a change somewhere in it, which is still JSON."""
        choice = self.random.random()
        if choice < 0.1:
            return self.random.choice(VALUES)
        if isinstance(value, list) and value:
            at = self.random.randrange(len(value))
            return [*value[:at], self.value(value[at]), *value[at + (choice < 0.8) :]]
        if isinstance(value, dict) and value:
            changed, name = dict(value), self.random.choice(list(value))
            if choice < 0.2:
                del changed[name]
            else:
                changed[self.text([name]) if choice < 0.4 else name] = self.value(value[name])
            return changed
        return self.text([str(value)])

    def json(self, examples):
        """JSON text, or something near it."""
        text = json.dumps(self.value(self.random.choice(examples)), ensure_ascii=False)
        return self.text([text]) if self.random.random() < 0.3 else text

    def attempt(self, query, params, refusals=REFUSALS):
        """Returns the rows, or None after a clean refusal.  Anything else fails the test."""
        context = f"seed {SEED}: {query} with {repr(params)[:2000]}"
        # A busy machine makes one attempt slow, and an input makes all of them slow.
        for _ in range(3):
            started = time.monotonic()
            rows = self._attempt(query, params, refusals, context)
            if time.monotonic() - started < SLOW_SECONDS:
                self.outcomes["refused" if rows is None else "taken"] += 1
                return rows
        raise AssertionError(f"slow; {context}")

    def _attempt(self, query, params, refusals, context):
        try:
            with self.connection.transaction(force_rollback=True):
                for statement, values in zip(query.split(";"), params, strict=True):
                    rows = self.connection.sql(statement, values)
                return rows
        except psycopg.Error as error:
            assert (error.sqlstate or "").startswith(refusals), f"{error!r}; {context}"
            for field in ("MESSAGE_PRIMARY", "MESSAGE_DETAIL", "MESSAGE_HINT"):
                raw = error.pgresult.error_field(DiagnosticField[field]) or b""
                assert raw.decode(errors="ignore").encode() == raw, f"{raw[:200]}; {context}"
            return None

    def _replace(self, piece, examples):
        random = self.random
        match random.randrange(8):
            case 0:
                return ""
            case 1:
                return piece.swapcase()
            case 2:
                other = random.choice(examples)
                return other[random.randint(0, len(other)) :][: random.choice([4, 100])]
            case 3:
                piece = random.choice([piece, random.choice(SPLINTERS)]) or "a"
                size = random.choices([8, 64, 256, 1024, 8192, LARGEST], [8, 4, 4, 2, 2, 1])[0]
                return piece * (size // len(piece) + random.randint(-1, 1))
            case _:
                return random.choice(SPLINTERS)
