"""How outbox.capture writes values: whole, exact, readable, and the same in every session."""

import pytest
from psycopg import errors

TYPES = """
    CREATE TYPE mood AS ENUM ('sad', 'so "so"');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TYPE stamp AS (gone int, at timestamptz, tags text[], span daterange, none int);
    ALTER TYPE stamp DROP ATTRIBUTE gone"""

VALUES = r"""
    true, 1::int2, -2, 9007199254740993, 1234567890123456789012345678901234567890.50,
    'NaN'::numeric, '-Infinity'::numeric, 0.1::float4, 0.1::float8 + 0.2, 1e300::float8,
    'NaN'::float4, 'Infinity'::float8, E'tab\t"é"\n\\\x01', 'a'::char(3), 'b'::varchar,
    'c'::name, '\x00ff'::bytea, gen_random_uuid(), date '2024-02-03', 'infinity'::date,
    timestamp '0044-03-15 12:00 BC', timestamptz '2024-02-03 04:05:06.7+02', time '01:02',
    '-infinity'::timestamptz, timetz '01:02+03', interval '1 year -2 days 03:04:05.6',
    point(0.1::float8 + 0.2, 2), 'so "so"'::mood, 3::positive, '{1,2}'::positive[],
    '{{1,NULL},{3,4}}'::int[], '{}'::text[], '[0:1]={sad,sad}'::mood[], '1 2'::int2vector,
    ARRAY[('2024-01-02 03:04Z', '{x}', '[2024-01-02,2024-02-03)', NULL)::stamp],
    tstzrange('2024-01-02 03:04Z', NULL), 12.5::money, '10.0.0.1'::inet, B'101',
    'mood'::regtype, E'{ "a" :\n\t[1e2, "b c\\u00e9\\ud83d\\ude00"]}'::json,
    '{"a": [1.50, null]}'::jsonb, '"s"'::jsonb, ARRAY['{"a": 1}'::json], NULL::text"""

ODD_SETTINGS = """
    SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German'; SET IntervalStyle = sql_standard;
    SET bytea_output = escape; SET extra_float_digits = -10; SET quote_all_identifiers = on;
    SET search_path = ''"""


def captured(db, type_, value, arguments=""):
    """The new value of a one-column table, as a reader gets it."""
    db.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t (v {type_})")
    db.sql(f"SELECT outbox.capture('t'{arguments})")
    db.sql(f"INSERT INTO t VALUES (%s::text::{type_})", [value])
    return db.one("SELECT payload#>'{new,v}' FROM outbox.messages ORDER BY seq DESC LIMIT 1")


def test_every_type_is_written_as_to_jsonb_would_whatever_the_settings(db):
    db.sql(TYPES)
    db.sql(f"CREATE TABLE sample AS VALUES ({VALUES}); CREATE TABLE t (LIKE sample)")
    db.sql("SELECT outbox.capture('t', key => '{column22,column36}')")
    odd = db.connect()
    odd.sql(ODD_SETTINGS)
    for session in db, odd:
        session.sql("INSERT INTO public.t TABLE public.sample")
    assert odd.one("SHOW TimeZone") == "Asia/Kathmandu"

    db.sql("SET TimeZone = 'UTC'; SET search_path = ''; SET lc_monetary = 'C'")
    expected = db.one("SELECT to_jsonb(sample)::text FROM public.sample")
    usual, unusual = db.sql("SELECT key, payload->>'new' FROM outbox.messages")
    assert usual == unusual
    assert usual[1] == expected


def test_a_small_update_carries_the_whole_row(db):
    db.sql("""CREATE TABLE t ("Id" int PRIMARY KEY, gone int, big text, n int,
                              twice int GENERATED ALWAYS AS (n * 2) STORED);
              INSERT INTO t SELECT 1, 0, string_agg(md5(i::text), ''), 1
                  FROM generate_series(1, 32768) i;
              SELECT outbox.capture('t');
              ALTER TABLE t DROP gone, ADD "New col" text DEFAULT 'd'; UPDATE t SET n = 2""")
    row = {"Id": 1, "big": db.one("SELECT big FROM t"), "New col": "d"}
    assert db.one("SELECT payload->'old', payload->'new' FROM outbox.messages") == (
        row | {"n": 1, "twice": 2},
        row | {"n": 2, "twice": 4},
    )


def test_big_numbers_can_be_text(db):
    as_text = ", big_numbers_as_text => true"
    assert captured(db, "int8[]", "{9007199254740993,1}", as_text) == ["9007199254740993", "1"]
    assert captured(db, "numeric", "1.10", as_text) == "1.10"
    assert captured(db, "int", "7", as_text) == 7


def test_json_that_jsonb_refuses_becomes_a_string(db):
    for text in [
        r'{"a": "\u0000"}',
        r'{"\ud83d": 1}',
        r'"\ude00"',
        r'"\ud83d\u0041"',
        "[1e200000]",
        "1e-20000",
        "1e99999999999999999999",
        "9" * 140000,
        "[" + "1e9000," * 2000 + "1]",
        "[" * 999 + "]" * 999,
    ]:
        assert captured(db, "json", text) == text
    assert captured(db, "json", r'["\\u0000", "1e200000"]') == [r"\u0000", "1e200000"]
    assert captured(db, "jsonb", "[" * 999 + "]" * 999) == "[" * 999 + "]" * 999


@pytest.mark.parametrize(("encoding", "accent"), [("LATIN1", "é"), ("SQL_ASCII", r'"\u00e9"')])
def test_an_escape_that_the_encoding_lacks_becomes_a_string(server, encoding, accent):
    db = server.create_database(encoding=encoding)
    assert captured(db, "json", r'"\u20ac"') == r'"\u20ac"'
    assert captured(db, "json", r'"\u00e9"') == accent


def test_more_values_than_jsonb_holds_become_a_string(db):
    db.sql("CREATE TABLE t (v json, n int); SELECT outbox.capture('t')")
    db.sql("INSERT INTO t VALUES (('[' || repeat('1,', 17000000) || '1]')::json, 1)")
    assert db.one("""SELECT jsonb_typeof(payload#>'{new,v}'), length(payload#>>'{new,v}')
                     FROM outbox.messages""") == ("string", 34000003)


def test_a_row_past_the_size_limit_is_refused(db):
    db.sql("CREATE TABLE t (v bytea); SELECT outbox.capture('t')")
    with pytest.raises(errors.ProgramLimitExceeded, match="too large"):
        db.sql("INSERT INTO t VALUES (repeat('x', 65 * 1024 * 1024)::bytea)")


def test_a_cast_to_json_is_never_run(db):
    db.sql("""CREATE TYPE mood AS ENUM ('sad');
              CREATE FUNCTION f(mood) RETURNS json LANGUAGE plpgsql AS 'BEGIN RAISE $$ran$$; END';
              CREATE CAST (mood AS json) WITH FUNCTION f""")
    assert captured(db, "mood", "sad") == "sad"
