"""psycopg's side of test_drivers.py."""

import json
import os
import sys
from datetime import timedelta
from uuid import UUID

import psycopg
from psycopg.types.json import Jsonb


def native(parameter):
    match parameter:
        case {"uuid": text}:
            return UUID(text)
        case {"seconds": seconds}:
            return timedelta(seconds=seconds)
        case {"json": text}:
            return Jsonb(json.loads(text))
    return parameter


with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, prepare_threshold=None) as conn:
    for line in sys.stdin:
        sql, *parameters = json.loads(line)
        try:
            cursor = conn.execute(sql, [native(parameter) for parameter in parameters])
            answer = {"value": cursor.description and cursor.fetchone()[0]}
        except psycopg.Error as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
