"""Rows, keys, schemas and single writes. Every test runs on both clients."""

import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from localsync import (
    MISSING,
    ConnectionClosedError,
    DuplicateKeyError,
    F,
    InvalidRowError,
    KeyNotFoundError,
)
from tests.blocking.support import Undo, increment
from tests.connections.support import raw, stored_keys

VALUES = [None, True, 2**80, -0.0, math.inf, math.nan, "a\0\ud800", b"\xff", bytearray(b"a")]
VALUES += [(1, [2]), {1}, frozenset({"a"}), {1: "a"}, {"$": "x"}, Decimal("1.00"), UUID(int=5)]
VALUES += [date(2026, 1, 2), time(3, 4), timedelta(days=-1), datetime(2026, 1, 2, tzinfo=UTC)]
VALUES += [datetime(2026, 1, 2, tzinfo=ZoneInfo("Europe/Oslo"))]


@pytest.fixture
def db(either):
    with either.connect("app", durability="normal") as opened:
        yield opened


def test_values_come_back_as_they_went_in(todos):
    row = {"id": 1, "values": VALUES}
    found = [todos.put(row), todos[1], todos.get(1), todos.first(), *todos.export()]
    found += [*todos.values(), dict(todos.items())[1]]
    assert list(map(repr, found)) == [repr(row)] * 7


def test_a_row_belongs_to_whoever_holds_it(todos):
    given = {"id": 1, "tags": ["a"]}
    held = [given, todos.put(given), todos[1], todos.first(), todos.update(1, {})]
    for row in [*held, *todos.values(), *todos.export()]:
        row["tags"].append("mine")
        assert row["tags"] == ["a", "mine"]
    assert todos[1] == {"id": 1, "tags": ["a"]}


def test_keys_of_each_kind_are_told_apart(todos):
    keys = [-(2**63), 1, 2**63 - 1, "", "1", str(UUID(int=1)), "a", "a\0b", "\ud800", UUID(int=1)]
    todos.put_many({"id": key} for key in reversed(keys))
    assert [todos[key]["id"] for key in keys] == keys
    assert sorted(map(repr, todos)) == sorted(map(repr, keys))
    assert (len(todos), set(todos.keys())) == (10, set(keys))
    assert [row["id"] for row in todos.export()][:3] == keys[:3]


def test_what_cannot_be_a_key_has_no_row_and_cannot_be_written(todos):
    todos.put({"id": 1})
    for key in [True, 1.0, None, 2**63, (1,), [1], b"1", "k" * 2000]:
        assert (todos.get(key), todos.get(key, "none"), key in todos) == (None, "none", False)
        with pytest.raises(KeyNotFoundError):
            todos[key]
        with pytest.raises(InvalidRowError):
            todos.put({"id": key})
        with pytest.raises(InvalidRowError):
            todos.delete(key, missing_ok=True)
    assert list(todos) == [1]


def test_a_key_of_several_fields_is_a_tuple_and_the_store_remembers_it(db, either):
    db.collection("seats", key=("row", "n")).put({"row": "F", "n": 12})
    with either.connect("app") as other:
        with pytest.raises(ValueError, match="key"):
            other.collection("seats", key="id")
        seats = other.collection("seats")
        assert seats.update(("A", 1), {"x": 1}, default={}) == {"row": "A", "n": 1, "x": 1}
        assert sorted(seats) == [("A", 1), ("F", 12)]
        assert (seats.get("F"), seats.get('["F",12]'), seats.get(("F",))) == (None, None, None)


@pytest.mark.parametrize("name", ["_mine", "sqlite_x", "TODOS", ""])
def test_a_bad_store_name_is_refused(db, todos, name):
    with pytest.raises(ValueError):
        db.collection(name)


def test_asking_again_gives_the_same_collection_unless_an_option_contradicts_it(db, todos):
    one, other = (getattr(each, "real", each) for each in (todos, db.collection("todos", key="id")))
    assert one is other
    for option, value in (("key", "code"), ("schema", Todo)):
        with pytest.raises(ValueError, match=f"{option}="):
            db.collection("todos", **{option: value})


def test_each_write_gives_its_result(db, todos):
    assert todos.insert({"id": 1, "n": 0, "old": 1}) == {"id": 1, "n": 0, "old": 1}
    assert todos.update(1, {"old": MISSING, "new": None}) == {"id": 1, "n": 0, "new": None}
    assert todos.update(1, increment) == {"id": 1, "n": 1, "new": None}
    assert todos.update(2, increment, default={"n": 5}) == {"id": 2, "n": 6}
    assert todos.put({"id": 1}) == todos[1] == {"id": 1}
    assert todos.put_many([{"id": 3, "n": 1}, {"id": 3, "n": 2}]) is None
    assert (todos.delete(2), todos.delete(2, missing_ok=True)) == (None, None)
    assert todos.export() == [{"id": 1}, {"id": 3, "n": 2}]
    assert todos.replace([{"id": 3}, {"id": 4}]) is None
    assert raw(db.path, "SELECT key, value FROM todos") == [(3, '{"id":3}'), (4, '{"id":4}')]
    assert todos.clear() is None
    assert (len(todos), stored_keys(db.path)) == (0, [])


def give_up(row):
    row["n"] = 9
    raise Undo


async def awaiting_edit(row):
    pass


def test_a_refused_write_stores_nothing(todos):
    todos.put({"id": 1, "n": 0})
    cycle = {"id": 2}
    cycle["self"] = cycle
    refusals = [
        (DuplicateKeyError, "taken", todos.insert, {"id": 1}),
        (DuplicateKeyError, "twice", todos.replace, [{"id": 2}, {"id": 2}]),
        (KeyNotFoundError, "default=", todos.update, 2, {"n": 1}),
        (KeyNotFoundError, "missing_ok", todos.delete, 2),
        (InvalidRowError, "id", todos.put, {"n": 1}),
        (InvalidRowError, "100", todos.put, cycle),
        (InvalidRowError, "file", todos.put_many, [{"id": 2}, {"id": 3, "file": object()}]),
        (InvalidRowError, "file", todos.replace, [{"id": 3, "file": object()}]),
        (InvalidRowError, "file", todos.update, 1, lambda row: row.update(file=object())),
        (InvalidRowError, "key", todos.update, 1, {"id": 2}),
        (TypeError, None, todos.put_many, {"id": 2}),
        (TypeError, None, todos.update, 1, "n"),
        (TypeError, None, todos.update, 1, lambda row: row | {"n": 1}),
        (TypeError, None, todos.update, 1, awaiting_edit),
        (Undo, None, todos.update, 1, give_up),
    ]
    for error, words, write, *arguments in refusals:
        with pytest.raises(error, match=words):
            write(*arguments)
        assert todos.export() == [{"id": 1, "n": 0}]


@dataclass
class Todo:
    id: int
    n: int = 0
    tags: list[str] = field(default_factory=list)


class TodoStruct(msgspec.Struct):
    id: int
    n: int = 0


class TodoModel(pydantic.BaseModel):
    id: int
    n: int = 0


class TodoDict(TypedDict):
    id: int
    n: int


@pytest.mark.parametrize("schema", [Todo, TodoStruct, TodoModel, TodoDict])
def test_a_schema_types_and_checks_every_write(db, schema):
    todos = db.collection("todos", schema=schema)
    assert todos.insert({"id": 1, "n": 2}) == schema(id=1, n=2)
    assert todos.put(schema(id=2, n=3)) == todos[2] == schema(id=2, n=3)
    assert todos.where(F.n == 2).update({"n": 4}) == [schema(id=1, n=4)]
    with pytest.raises(InvalidRowError) as caught:
        todos.update(1, {"n": "many"})
    assert (caught.value.store, caught.value.key, caught.value.field) == ("todos", 1, "n")
    assert todos.order_by(F.n).all() == [schema(id=2, n=3), schema(id=1, n=4)]


def test_defaults_show_in_old_rows_and_unknown_fields_survive_an_update(db, either):
    db.collection("todos").put({"id": 1, "newer": "kept"})
    with either.connect("app") as other:
        todos = other.collection("todos", schema=Todo)
        assert todos.where(F.n == 0).all() == [Todo(1)]
        assert todos.update(1, lambda todo: todo.tags.append("a")) == Todo(1, 0, ["a"])
    assert raw(db.path, "SELECT json_extract(value, '$.newer') FROM todos") == [("kept",)]


@pytest.mark.parametrize("text", ["not JSON", '{"id":2,"n":"many"}'])
def test_a_damaged_row_fails_only_the_reads_that_would_give_it(db, todos, either, text):
    todos.put({"id": 1})
    raw(db.path, "INSERT INTO todos VALUES (2, ?1), (3, ?1)", text)
    with either.connect("app") as other:
        todos = other.collection("todos", schema=Todo)
        assert (todos[1], len(todos), sorted(todos), 2 in todos) == (Todo(1), 3, [1, 2, 3], True)
        todos.delete(3)
        reads = [lambda: todos[2], lambda: todos.get(2), lambda: list(todos.values())]
        for read in [*reads, todos.export, todos.all, lambda: todos.update(2, {"tags": []})]:
            with pytest.raises(InvalidRowError) as caught:
                read()
            assert caught.value.key == 2
        todos.put(Todo(2))
        assert todos.export() == [Todo(1), Todo(2)]


def test_a_closed_database_refuses_calls(db, todos):
    todos.put({"id": 1})
    db.close()
    db.close()
    calls = [lambda: todos.put({"id": 2}), todos.clear, todos.export, db.info]
    for call in [*calls, lambda: todos.query().delete(), lambda: db.collection("notes")]:
        with pytest.raises(ConnectionClosedError) as caught:
            call()
        assert caught.value.reason == "explicit"
    assert stored_keys(db.path) == [1]
