"""Values come back as they went in, and are stored in a form that any SQLite tool can read."""

import json
import re
from collections import OrderedDict, defaultdict, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings

import localsync
from localsync import MISSING, InvalidRowError
from tests.values import strategies
from tests.values.strategies import spelled
from tests.values.support import SHARED_FIXTURES, sql

BERLIN = ZoneInfo("Europe/Berlin")
EDGES = [
    *(None, True, 0, 2**63, -(2**63) - 1, 7**9000, -(7**9000)),
    *(1.0, -0.0, 5e-324, 1e22, float("nan"), float("-inf")),
    *("", "\0", "\\u0000", "\ud800", "\ud83d\ude00", "\U0001f600", "$ls.int"),
    *(b"", b"\xff\0", bytearray(b"a"), (), [()], set(), frozenset({(1, "a")})),
    *({1: "a", "1": "b"}, {None: 1}, {"\0": 1}, {"b": 1, "a": 2}, {float("nan"): 1}),
    *({"$ls.date": "2020-01-01"}, {"$ls.dict": [[1, 2]]}, {"$ls.new": 1, "a": 2}),
    *(date.min, datetime.min, datetime.max, datetime(2020, 1, 1, fold=1), time(1, fold=1)),
    datetime(2020, 10, 25, 2, 30, tzinfo=BERLIN),
    datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=BERLIN),
    datetime(2020, 3, 29, 2, 30, tzinfo=BERLIN),  # a time that the clocks skipped
    datetime.min.replace(tzinfo=timezone(timedelta(hours=5), "Five")),
    datetime.max.replace(tzinfo=timezone(-timedelta(microseconds=1))),
    *(time(tzinfo=UTC), time(tzinfo=BERLIN), timedelta.min, timedelta.max),
    *(Decimal("1.00"), Decimal("-0"), Decimal("sNaN12"), Decimal("1E+999"), UUID(int=1)),
]


@pytest.fixture
async def both(db):
    """One store, through the connection that writes and through another."""
    async with localsync.connect(db.name, directory=Path(db.path).parent) as other:
        mine, theirs = await db.collection("rows"), await other.collection("rows")

        async def round_trip(row):
            returned = await mine.put(row)
            await other.refresh()
            assert spelled(returned) == spelled(mine[1]) == spelled(theirs[1])
            return theirs[1]

        yield round_trip


@settings(SHARED_FIXTURES, max_examples=120)
@given(strategies.fields)
async def test_rows_round_trip_and_so_does_their_stored_form(db, both, fields):
    row = {"id": 1} | fields
    assert spelled(await both(row)) == spelled(row)

    [(text,)] = sql(db, "SELECT value FROM rows")
    lookalike = {"id": 1} | json.loads(text) | {"nested": json.loads(text), "text": text}
    assert spelled(await both(lookalike)) == spelled(lookalike)


async def test_edge_values_round_trip(both):
    for value in EDGES:
        assert spelled((await both({"id": 1, "v": value}))["v"]) == spelled(value)


@settings(SHARED_FIXTURES, max_examples=40)
@given(strategies.ordinary_values)
async def test_an_ordinary_row_is_stored_as_just_its_json(db, value):
    row = {"id": 1, "v": value}
    await db.collection("rows").put(row)
    [(text, kind)] = sql(db, "SELECT value, typeof(value) FROM rows")
    assert kind == "text"
    assert spelled(json.loads(text)) == spelled(row)


async def test_a_long_ordinary_row_is_stored_as_just_its_json(db):
    row = {"id": 1, "v": [{"n": n, "note": '"$ls.'} for n in range(12_000)]}
    await db.collection("rows").put(row)
    assert json.loads(sql(db, "SELECT value FROM rows")[0][0]) == row


async def test_a_name_of_a_subclass_is_stored_as_its_text(db):
    class Loud(str):
        def __str__(self):
            return "LOUD"

    class Labelled(StrEnum):
        def __new__(cls, text, value):
            member = str.__new__(cls, text)
            member._value_ = value
            return member

        NAME = "text", 1

    todos = await db.collection("todos")
    for other in (None, b"which needs a tag"):
        row = await todos.put({"id": 1, Loud("quiet"): {Labelled.NAME: other}})
        assert row == {"id": 1, "quiet": {"text": other}}
        assert {type(name) for name in (*row, *row["quiet"])} == {str}


async def test_a_subclass_is_stored_as_its_base_type(both):
    def subclass(base):
        return type("Sub", (base,), {"__str__": lambda self: "?", "__repr__": lambda self: "?"})

    pairs = [
        (IntEnum("Size", {"BIG": 3}).BIG, 3),
        (StrEnum("Color", {"RED": "red"}).RED, "red"),
        (defaultdict(list, a=[1]), {"a": [1]}),
        (OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
        (namedtuple("Point", "x y")(1, 2), (1, 2)),
        (subclass(datetime)(2020, 1, 2, tzinfo=UTC), datetime(2020, 1, 2, tzinfo=UTC)),
        (subclass(date)(2020, 1, 2), date(2020, 1, 2)),
        (subclass(time)(3), time(3)),
        (subclass(timedelta)(3), timedelta(3)),
        (subclass(UUID)(int=3), UUID(int=3)),
        ({subclass(str)("k"): 1}, {"k": 1}),
    ]
    bases = ["a", 2**70, 1.5, b"a", bytearray(b"a"), [1], {1}, frozenset({1}), Decimal("1.0")]
    pairs += [(subclass(type(base))(base), base) for base in bases]
    for value, base in pairs:
        assert spelled((await both({"id": 1, "v": value}))["v"]) == spelled(base)


class HashableDict(dict):
    __hash__ = object.__hash__


class NoOffset(tzinfo):
    def utcoffset(self, moment):
        return None


@pytest.mark.parametrize(
    "value",
    [
        *(object(), print, 1j, Path("a"), range(2), MISSING, Enum("Plain", "A").A, {Path("a"): 1}),
        *({HashableDict()}, {(HashableDict(),): 1}),
        datetime(2020, 7, 1, tzinfo=NoOffset()),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_any_other_value_is_refused_by_store_key_and_field(db, value):
    rows = await db.collection("rows")
    await rows.put({"id": 7})
    where = re.escape("store 'rows', key 7: field 'meta'['list'][1]")
    meta = {"list": [0, value]}
    with pytest.raises(InvalidRowError, match=where):
        rows.put({"id": 7, "meta": meta})
    with pytest.raises(InvalidRowError, match=where):
        rows.update(7, {"meta": meta})
    with pytest.raises(InvalidRowError, match=where):
        await rows.update(7, lambda row: row.update(meta=meta))
    assert await rows.export() == [{"id": 7}]


@pytest.mark.parametrize("row", [None, [("id", 1)], {"id": 1, 2: "two"}])
async def test_a_row_is_a_dict_with_str_keys(db, row):
    with pytest.raises(InvalidRowError, match=r"must be a dict|not a str"):
        db.collection("rows").put(row)


async def test_a_row_belongs_to_whoever_holds_it(db):
    def fresh():
        return {"id": 1, "deep": {"list": [{"set": {1}}], "buffer": bytearray(b"a")}}

    def spoil(row):
        assert (type(row), type(row["deep"]), type(row["deep"]["list"])) == (dict, dict, list)
        row["deep"]["list"][0]["set"].add(2)
        row["deep"]["buffer"][0] = 0

    rows = await db.collection("rows")
    given, fields, drafts = fresh(), fresh(), []
    write = rows.insert(given)
    spoil(given)
    spoil(await write)
    write = rows.update(1, fields)
    spoil(fields)
    spoil(await write)
    await rows.update(1, drafts.append)
    for row in [*drafts, rows[1], *rows.values(), await rows.fetch(1), *await rows.export()]:
        spoil(row)
    assert rows[1] == fresh()
    assert await rows.export() == [fresh()]
