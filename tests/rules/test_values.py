"""Which values and field names a unique rule takes, and which of them it holds to be the same."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from typing import TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest

from localsync import InvalidRowError
from tests.rules.support import FILES, OWN_ROWS, emails, failure, is_clash, on, stored, user

TOKEN, DAY = UUID(int=0xAB), date(2026, 1, 2)

DIFFERENT = [
    *(0, 1, -1, 2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, 2**64 + 1),
    *(10**30, 10**30 + 1, -(10**30), 10**5000, 10**5000 + 1, str(10**30), hex(10**30)),
    *("", " ", "0", "1", "1.0", "true", "null", "a", "A", "a ", "é", "e\u0301", "😀"),
    *("\0", "a\0", "a\0b", "a\0c", "\ud800", "\ud801", "\ud83d\ude00", "a\udc00", "\ufffd"),
    *("\\u0000", "\\\0", "\\", "\\ud800", '"', "'", "\x01", "\x7f", "\n", "\\n", "%", "x" * 5000),
    *(TOKEN, UUID(int=0xAC), str(TOKEN), TOKEN.hex, f"u{TOKEN.hex}", TOKEN.int),
    *(DAY, date.min, date.max, DAY.isoformat(), f"d{DAY}", '{"$ls.date":"2026-01-02"}'),
]

NOT_ALLOWED = [
    *(True, False, 1.0, 0.5, float("nan"), float("inf"), Decimal(1), b"a", bytearray(b"a")),
    *(datetime(2026, 1, 2), datetime(2026, 1, 2, tzinfo=UTC), time(1), timedelta(1)),
    *([], ["a"], ("a",), {"a"}, frozenset("a"), {}, {"a": 1}, {"$ls.date": "2026-01-02"}),
]


async def test_each_value_clashes_with_itself_and_with_no_near_miss(site):
    users = await site.open(unique=["email"])
    await users.put_many(user(key, value) for key, value in enumerate(DIFFERENT))
    for key, value in enumerate(DIFFERENT):
        assert f"the key {key}," in str(await failure(users.put, user("copy", value)))
    assert await emails(users) == dict(enumerate(DIFFERENT))


async def test_any_other_value_is_an_invalid_row(site):
    users = await site.open(unique=["email", ("org", "name")])
    await users.put(user(1, "a"))
    for value in NOT_ALLOWED:
        for field, write, *arguments in [
            ("email", users.put, user(1, value)),
            ("email", users.update, 1, {"email": value}),
            ("email", users.update, 1, lambda row, value=value: row.update(email=value)),
            ("name", users.put_many, [{"id": 2}, {"id": 1, "org": None, "name": value}]),
        ]:
            error = await failure(write, *arguments)
            assert isinstance(error, InvalidRowError), value
            assert (error.store, error.key, error.field) == ("users", 1, field)
    assert await users.export() == [user(1, "a")]


class Level(IntEnum):
    LOW = 1


class Text(str):
    pass


async def test_a_subclass_counts_as_its_base_type(site):
    users = await site.open(unique=["email"])
    await users.put_many([user(1, 1), user(2, "a")])
    assert await is_clash(users.put, user(3, Level.LOW))
    assert await is_clash(users.put, user(3, Text("a")))


async def test_the_rest_of_a_row_has_no_bearing(site):
    users = await site.open(unique=["email", "é"])
    await users.put({"id": "holder", "email": "a", "é": "a"})
    others = [
        {"x": value} for value in [*NOT_ALLOWED, "\0", "\ud800", "\\u0000", "\\u0065", "\x1f"]
    ]
    others += [{"x": {"email": "a", "$ls.dict": 1}}, {'"email': "a"}, {"Email": "a"}, {"\n": 1}]
    await users.put_many({"id": key, **other} for key, other in enumerate(others))
    for other in others:
        assert await is_clash(users.put, {"id": "copy", **other, "email": "a"}), other


@pytest.mark.parametrize("name", ["$ls.date", "a\0", "\ud800"], ids=ascii)
@on(OWN_ROWS)
async def test_a_field_name_that_would_hide_the_values_is_refused(site, name):
    users, free = await site.open(unique=["email"]), await site.open("free", expires="until")
    row = {"id": 1, "email": "a", name: 1}
    error = await failure(users.put, row)
    assert isinstance(error, InvalidRowError) and error.key == 1
    await users.put(user(1, "a"))
    assert isinstance(await failure(users.update, 1, {name: 1}), InvalidRowError)
    assert await free.put(row) == row


@on(["eager", "memory"])
async def test_a_rule_names_a_top_level_field_whatever_its_characters(site):
    names = ["a.b", "a[0]", "it's", "two words", "é😀", "$", "*", "?", "%s", "{0}", "key", "value"]
    rows = await site.open(unique=names)
    await rows.put({"id": 0} | dict.fromkeys(names, 1))
    await rows.put_many([{"id": 1, "a": {"b": 1}}, {"id": 2, "a": [1]}])
    for name in names:
        assert repr(name) in str(await failure(rows.put, {"id": 3, name: 1}))
    assert list(await stored(rows)) == [0, 1, 2]


@on(["eager", "blocking", "memory"])
async def test_bad_arguments_are_refused_at_the_call(site):
    odd = ["", 'a"b', "a\\b", "a/b", "a\n", "a\0", "\ud800", "$ls.x"]
    for kind, options in [
        *((TypeError, {"unique": bad}) for bad in ["a", ("a", "b"), {"a"}, [1], [("a", None)]]),
        *((TypeError, {"expires": bad}) for bad in [60, ["a"], True]),
        *((ValueError, {"unique": [bad]}) for bad in [(), ("a", "a"), ("a", ""), *odd]),
        *((ValueError, {"expires": bad}) for bad in odd),
    ]:
        assert type(await failure(site.name, **options)) is kind, options


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class AsDataclass:
    id: int
    token: UUID
    day: date | None = None
    colour: Colour = Colour.RED


class AsStruct(msgspec.Struct):
    id: int
    token: UUID
    day: date | None = None
    colour: Colour = Colour.RED


class AsModel(pydantic.BaseModel):
    id: int
    token: UUID
    day: date | None = None
    colour: Colour = Colour.RED


@pytest.mark.parametrize("schema", [AsDataclass, AsStruct, AsModel])
@on(["on-demand", "blocking", "memory"])
async def test_a_typed_row_is_judged_as_it_is_stored(site, schema):
    rows = await site.open(schema=schema, unique=["token", ("day", "colour")])
    await rows.put(schema(id=1, token=TOKEN, day=DAY))
    other = UUID(int=1)
    assert await is_clash(rows.put, schema(id=2, token=TOKEN))
    assert await is_clash(rows.put, {"id": 2, "token": str(TOKEN)})
    assert await is_clash(rows.put, {"id": 2, "token": other, "day": DAY})
    await rows.put(schema(id=2, token=other, day=DAY, colour=Colour.BLUE))
    assert await is_clash(rows.update, 2, lambda row: setattr(row, "colour", Colour.RED))


class Scored(TypedDict):
    id: int
    score: float


@on(FILES)
async def test_a_schema_does_not_make_another_kind_of_value_fit(site):
    rows = await site.open(schema=Scored, unique=["score"])
    error = await failure(rows.put, {"id": 1, "score": 0.5})
    assert isinstance(error, InvalidRowError) and error.field == "score"
