"""Reads by the key, by compound indexes and after a cursor give an eager collection's results."""

import json
import math
import random
from dataclasses import dataclass
from datetime import date
from typing import Any
from uuid import UUID

import pytest

import localsync
from localsync import F
from tests.connections.support import raw
from tests.on_demand.awkward import NOON, VALUES

ROUNDS = 80
TIES = [None, localsync.MISSING, 0, 1, 1, 2, 0.1, 2**64, 2**64 + 1, "a", "a\0", NOON, [1]]
KEYS = [*range(-3, 60), 2**53, 2**53 + 1, 2**63 - 1, -(2**63), *(f"k{n}" for n in range(30))]
KEYS += ["", "1", "a", "a\0", "a\0b", "a\1", "a\ud800", "\udfff", "é", "\uffff", "\U0010ffff"]
KEYS += [UUID(int=n * 2**123) for n in range(20)]
JUNK_KEYS = [1.5, -math.inf, math.inf, 1e30, b"", b"\xff", b"5", b'["a",1]', b'{"$ls.str":1}']
INDEXES = {
    "none": [],
    "single": [F.a, F.b, F.id],
    "compound": [(F.a, F.b), (F.b, F.c, F.a), (F.c, F.id), (F.a.lower(), F.b)],
}


@dataclass
class Loose:
    id: Any = None
    a: Any = 1
    b: Any = None
    c: Any = "a"


def make_row(key, pick):
    values = {name: pick.choice(TIES if pick.random() < 0.9 else VALUES) for name in "abc"}
    return {"id": key} | {name: v for name, v in values.items() if v is not localsync.MISSING}


def make_test(pick, fields, constants):
    name = pick.choice(fields)
    field, values = F[name], constants[name]
    value = pick.choice(values)
    return pick.choice(
        [
            field == value,
            field == value,
            field.is_in(pick.choices(values, k=pick.choice([0, 2, 3, 80]))),
            field > value,
            field <= value,
            (field >= value) & (field < pick.choice(values)),
            field.startswith(pick.choice(["a", "k1", "a\0", ""])),
            field.is_null(),
            field != None,
            (field == value) | (F.a > 1),
        ]
    )


def make_steps(pick, rows, constants, orders):
    """Gives a function from a collection to a query, and words for a failure."""
    fields = list(constants)
    tests = [make_test(pick, fields, constants) for _ in range(pick.choice([0, 1, 1, 2]))]
    terms = [
        pick.choice([F[name].asc, F[name].desc])(nulls=pick.choice(["first", "last"]))
        for name in pick.choice(orders)
    ]
    cursor = pick.choice([None, pick.choice(rows), pick.choice(rows)])
    limit = pick.choice([None, 1, 2, 5, 30])

    def build(collection):
        query = collection.query()
        for test in tests:
            query = query.where(test)
        if terms:
            query = query.order_by(*terms).after(cursor)
        return query if limit is None else query.limit(limit)

    return build, f"{tests} {terms} after {cursor!r} limit {limit}"


async def compare(large, eager, pick, rows, constants, orders):
    for _ in range(ROUNDS):
        build, words = make_steps(pick, rows, constants, orders)
        found, expected = [await build(c).select(id=F.id).fetch() for c in (large, eager)]
        assert repr(found) == repr(expected), words


@pytest.mark.parametrize("schema", [None, Loose])
@pytest.mark.parametrize("indexes", INDEXES)
async def test_awkward_keys_and_ties_give_the_eager_result(db, indexes, schema):
    pick = random.Random(f"{indexes} {schema}")
    rows = [make_row(key, pick) for key in KEYS]
    await db.collection("rows").put_many(rows)
    for key in JUNK_KEYS:
        raw(db.path, "INSERT INTO rows VALUES (?, ?)", key, json.dumps({"a": 1, "b": 1, "c": 1}))
    raw(db.path, """INSERT INTO rows VALUES (70, '{"id": 7, "a": 1}'), (71, '{"b": 1}')""")
    ties = [value for value in TIES if value not in (None, localsync.MISSING)]
    keys = [*KEYS[::4], *KEYS[-31:], *JUNK_KEYS, 70, 71, 7.0, 7.5, True, 2**64, math.nan, ("a", 1)]
    constants = {"a": ties, "b": ties, "c": ties, "id": keys}
    orders = ["", "a", "b", "b", "ab", "bc", "bca", "ca", ["id"], ["c", "id"], ["id", "a"]]
    async with localsync.connect("app") as one, localsync.connect("app") as other:
        large = one.collection("rows", mode="on-demand", schema=schema, indexes=INDEXES[indexes])
        eager = other.collection("rows", schema=schema)
        await compare(large, eager, pick, rows, constants, orders)
        for key in keys:
            found, expected = [await c.where(F.id == key).fetch() for c in (large, eager)]
            assert repr(found) == repr(expected), key


@dataclass
class Converted:
    id: UUID
    a: date = date(2026, 1, 2)
    b: int = 1


async def test_keys_and_values_that_a_schema_converts_give_the_eager_result(db):
    pick = random.Random(0)
    keys, days = [UUID(int=n * 2**120) for n in range(80)], [date(2026, 1, n) for n in (1, 2, 3)]
    rows = [{"id": key, "a": pick.choice(days), "b": pick.randrange(3)} for key in keys]

    def as_imported(row):
        kept = {name: value for name, value in row.items() if name == "id" or pick.random() < 0.9}
        return {k: str(v) if k != "b" and pick.random() < 0.3 else v for k, v in kept.items()}

    await db.collection("rows").put_many(map(as_imported, rows))
    constants = {"a": days, "b": [0, 1, 2], "id": keys}
    orders = ["", "a", "b", "ab", ["id"], ["a", "b", "id"]]
    async with localsync.connect("app") as one, localsync.connect("app") as other:
        large = one.collection("rows", mode="on-demand", schema=Converted, indexes=[(F.a, F.b)])
        eager = other.collection("rows", schema=Converted)
        await compare(large, eager, pick, rows, constants, orders)


async def test_a_key_of_several_fields_gives_the_eager_result(db):
    pick = random.Random(0)
    rows = [{"id": n % 11, "part": n, "a": n % 3, "b": n % 4} for n in range(80)]
    await db.collection("rows", key=("id", "part")).put_many(rows)
    raw(db.path, """INSERT INTO rows VALUES (CAST('[2,99]' AS BLOB), '{"a": 1, "b": 1}')""")
    constants = {"a": [0, 1, 2], "b": [0, 1, 2], "id": [1, 2, 10]}
    orders = ["", "a", "b", "ab", ["id"]]
    async with localsync.connect("app") as one, localsync.connect("app") as other:
        large = one.collection("rows", mode="on-demand", indexes=[(F.a, F.b), F.id])
        await compare(large, other.collection("rows"), pick, rows, constants, orders)


async def test_more_values_than_a_statement_can_bind(db):
    rows = db.collection("rows", mode="on-demand", indexes=[(F.a, F.b)])
    await rows.put_many({"id": n, "a": n % 3, "b": n} for n in range(12))
    for size in (600, 20_000, 33_000):
        many = range(1, size)
        query = rows.where(F.a.is_in(many) & F.b.is_in(many) & (F.id.is_in(many) | (F.id == "a")))
        assert [row["id"] for row in await query.order_by(F.b.desc()).limit(2).fetch()] == [11, 10]


async def test_a_key_that_is_no_unicode_is_found_and_sorted(db):
    rows = db.collection("rows", mode="on-demand", indexes=[(F.a, F.b)])
    await rows.put_many({"id": key, "a": key, "b": 0} for key in "abc")
    junk = """INSERT INTO rows VALUES (CAST(x'62ff' AS TEXT), '{"id": "?", "a": "b\\u0100"}')"""
    raw(db.path, junk)
    await db.refresh()
    for query, expected in [
        (rows.where(F.id == "b\udcff"), "?"),
        (rows.where(F.id > "b"), "?c"),
        (rows.order_by(F.id.desc()).limit(2), "c?"),
        (rows.order_by(F.a, F.b).limit(3), "ab?"),
    ]:
        assert "".join(row["id"] for row in await query.fetch()) == expected


@pytest.mark.parametrize("term", [F.a.asc(), F.a.desc()])
async def test_pages_tell_apart_the_numbers_that_sqlite_takes_for_one(db, term):
    rows = await db.collection("rows", mode="on-demand", indexes=[F.a])
    written = [{"id": n, "a": 2**64 + n % 3} for n in range(9)]
    for row in written:
        raw(db.path, "INSERT INTO rows VALUES (?, ?)", row["id"], json.dumps(row))
    expected = sorted(written, key=lambda row: (row["a"], row["id"]), reverse=term.descending)
    for place, row in enumerate(expected, 1):
        later = rows.order_by(term).after(row)
        assert await later.fetch() == expected[place:]
        assert await later.limit(2).fetch() == expected[place : place + 2]
