import json
from dataclasses import FrozenInstanceError, dataclass, field, make_dataclass, replace
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

import localsync
from localsync import MISSING, F, InvalidRowError
from tests.values.strategies import spelled
from tests.values.support import sql


class Color(Enum):
    RED = "red"
    BLUE = "blue"


def struct(name, fields):
    return msgspec.defstruct(name, list(fields.items()))


def model(name, fields):
    return pydantic.create_model(name, **fields)


def slotted(name, fields):
    return make_dataclass(name, fields.items(), slots=True)


def get(row, name):
    return row[name] if isinstance(row, dict) else getattr(row, name)


@pytest.fixture(params=[slotted, TypedDict, struct, model])
def define(request):
    """Makes a schema class of each kind from the types of its fields."""
    return request.param


async def stored_earlier(db, schema, *rows):
    """A typed collection over rows that a plain tool wrote."""
    typed = await db.collection("rows", schema=schema)
    await typed.clear()
    for row in rows:
        sql(db, "INSERT INTO rows (key, value) VALUES (?, ?)", row["id"], json.dumps(row))
    await db.refresh()
    return typed


def raw(db):
    return [json.loads(text) for (text,) in sql(db, "SELECT value FROM rows ORDER BY key")]


async def test_typed_values_come_back_as_they_went_in(db, define):
    cases = [
        (int, -(7**900)),
        (float, float("nan")),
        (str, "\0\ud800"),
        (bytes, b"\xff"),
        (Decimal, Decimal("1.00")),
        (UUID, UUID(int=1)),
        (datetime, datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))),
        (set[Color], {Color.RED}),
        (dict[Color, tuple[int, ...]], {Color.BLUE: (1, 2)}),
        (Any, {1: [{(2, b"3")}, bytearray(b"4"), -0.0]}),
    ]
    inner = define("Inner", {f"f{i}": kind for i, (kind, _) in enumerate(cases)})
    outer = define("Outer", {"id": int, "inner": list[inner]})
    values = {f"f{i}": value for i, (_, value) in enumerate(cases)}
    await db.collection("rows", schema=outer).put(outer(id=1, inner=[inner(**values)]))
    async with localsync.connect(db.name, directory=Path(db.path).parent) as other:
        [found] = get((await other.collection("rows", schema=outer))[1], "inner")
    assert type(found) is type(inner(**values))
    assert spelled({name: get(found, name) for name in values}) == spelled(values)


async def test_every_write_is_validated(define):
    todo = define("Todo", {"id": int, "votes": int})
    rows = localsync.memory_collection("todos", schema=todo)
    await rows.put({"id": 7, "votes": 0})

    def spoil(row):
        (row.__setitem__ if isinstance(row, dict) else partial(setattr, row))("votes", "many")

    spoiled = todo(id=7, votes=0)
    spoil(spoiled)
    for write in (
        lambda: rows.put(spoiled),
        lambda: rows.insert({"id": 7}),
        lambda: rows.put_many([{"id": 7, "votes": None}]),
        lambda: rows.replace([spoiled]),
        lambda: rows.update(7, spoil),
        lambda: rows.update(7, {"votes": MISSING}),
        lambda: rows.update(7, {"votes_typo": 1}),
    ):
        with pytest.raises(InvalidRowError, match=r"store 'todos', key 7: .*votes"):
            await write()
    assert dict(rows) == {7: todo(id=7, votes=0)}


async def test_an_instance_of_another_class_is_refused(define):
    rows = localsync.memory_collection("todos", schema=define("Todo", {"id": int}))
    with pytest.raises(InvalidRowError, match="must be a dict or a Todo, not User"):
        rows.put(slotted("User", {"id": int})(1))


@pytest.mark.parametrize("schema", [dict, int, "Todo", list[int], model("M", {"id": int})(id=1)])
async def test_anything_else_is_no_schema(schema):
    with pytest.raises(TypeError, match="schema must be"):
        localsync.memory_collection("rows", schema=schema)


async def test_unknown_stored_fields_survive_an_update_at_any_depth(db, define):
    inner = define("Inner", {"n": int})
    outer = define("Outer", {"id": int, "one": inner, "many": list[inner]})
    many = [{"n": 1, "new": "a"}, {"n": 2, "new": "b"}, {"n": 3, "new": "c"}]
    row = {"id": 1, "new": [1], "one": {"n": 0, "new": 2}, "many": many}
    rows = await stored_earlier(db, outer, row)

    def edit(draft):
        items = get(draft, "many")
        del items[0]
        items.reverse()
        (items[0].__setitem__ if isinstance(draft, dict) else partial(setattr, items[0]))("n", 30)
        items.append(inner(n=4))

    await rows.update(1, {"one": inner(n=5)})
    await rows.update(1, edit)
    many = [{"n": 30, "new": "c"}, {"n": 2, "new": "b"}, {"n": 4}]
    assert raw(db) == [row | {"one": {"n": 5, "new": 2}, "many": many}]

    await rows.update(1, {"many": [{"n": 4}, {"n": 20}, {"n": 30}]})
    assert raw(db)[0]["many"] == [{"n": 4}, {"n": 20, "new": "b"}, {"n": 30, "new": "c"}]


@dataclass
class Todo:
    id: int
    color: Color = Color.RED
    tags: list[str] = field(default_factory=list)


class TodoStruct(msgspec.Struct):
    id: int
    color: Color = Color.RED
    tags: list[str] = msgspec.field(default_factory=list)


class TodoModel(pydantic.BaseModel):
    id: int
    color: Color = Color.RED
    tags: list[str] = pydantic.Field(default_factory=list)


@pytest.mark.parametrize("todo", [Todo, TodoStruct, TodoModel])
async def test_defaults_are_stored_and_seen_in_older_rows_and_enums_go_by_value(db, todo):
    rows = await stored_earlier(db, todo, {"id": 1})
    await rows.put_many([{"id": 2}, todo(id=3, color=Color.BLUE)])
    assert raw(db) == [
        {"id": 1},
        {"id": 2, "color": "red", "tags": []},
        {"id": 3, "color": "blue", "tags": []},
    ]
    for red in (Color.RED, "red"):
        assert rows.where(F.color == red).order_by(F.id).all() == [todo(id=1), todo(id=2)]
    rows[1].tags.append("mine")
    assert rows[1] == todo(id=1)
    assert await rows.update(3, {"color": MISSING}) == todo(id=3)


async def test_a_key_may_be_a_default_or_an_enum():
    made = make_dataclass("Made", [("id", UUID, field(default_factory=uuid4))])
    rows = localsync.memory_collection("rows", schema=made)
    row = await rows.insert({})
    assert dict(rows) == {row.id: row}

    colors = localsync.memory_collection("colors", key="color", schema=Todo)
    await colors.insert(Todo(1))
    assert (await colors.update(Color.RED, {"id": 2})) == colors["red"] == Todo(2)


async def test_a_row_that_could_not_be_read_back_is_not_written():
    careless = make_dataclass("Careless", [("id", int), ("votes", int, None)])
    with pytest.raises(InvalidRowError, match="votes"):
        localsync.memory_collection("rows", schema=careless).put({"id": 1})


async def test_a_buffer_changed_in_place_is_a_change():
    blob = slotted("Blob", {"id": int, "data": bytearray})
    rows = localsync.memory_collection("rows", schema=blob)
    await rows.put(blob(1, bytearray(b"ab")))
    assert (await rows.update(1, lambda row: row.data.reverse())).data == b"ba"


async def test_frozen_rows_are_updated_by_fields_and_may_be_in_sets():
    tag = make_dataclass("Tag", [("name", str)], frozen=True)
    post = make_dataclass("Post", [("id", int), ("tags", frozenset[tag])], frozen=True)
    rows = localsync.memory_collection("rows", schema=post)
    await rows.put(post(1, frozenset()))
    tags = frozenset({tag("a"), tag("b")})
    assert await rows.update(1, {"tags": tags}) == post(1, tags)
    with pytest.raises(FrozenInstanceError):
        await rows.update(1, lambda row: setattr(row, "tags", frozenset()))
    with pytest.raises(TypeError, match="returned a new row"):
        await rows.update(1, lambda row: replace(row, tags=frozenset()))


async def test_a_struct_is_stored_under_its_encoded_names_and_tags(db):
    class Cat(msgspec.Struct, tag=True):
        lives: int | msgspec.UnsetType = msgspec.UNSET

    class Dog(msgspec.Struct, tag=True):
        pass

    class Spot(msgspec.Struct, array_like=True):
        x: int

    class Owner(msgspec.Struct, rename="camel"):
        id: int
        best_pet: Cat | Dog
        spot: Spot

    owner = Owner(1, Cat(), Spot(2))
    assert await db.collection("rows", schema=Owner).put(owner) == owner
    assert raw(db) == [{"id": 1, "bestPet": {"type": "Cat"}, "spot": [2]}]


class Account(pydantic.BaseModel):
    id: int
    user_name: str = pydantic.Field("", alias="userName")
    mail: str = pydantic.Field("", validation_alias=pydantic.AliasChoices("mail", "email"))
    secret: str = pydantic.Field("", exclude=True)
    home: Annotated[Path, pydantic.PlainSerializer(str)] = Path("home")
    marks: pydantic.RootModel[list[int]] = pydantic.RootModel[list[int]]([])

    @pydantic.field_validator("mail")
    @classmethod
    def lowered(cls, mail):
        return mail.lower()

    @pydantic.computed_field
    def shout(self) -> str:
        return self.user_name.upper()


async def test_a_model_is_stored_by_field_name_whole_and_validated(db):
    rows = await stored_earlier(db, Account, {"id": 2, "userName": "stale"})
    await rows.put(Account(id=1, userName="a", secret="s", marks=[1]))
    await rows.update(1, {"userName": "b", "email": "B@X"})
    expected = {"user_name": "b", "mail": "b@x", "secret": "s", "home": "home", "marks": [1]}
    assert raw(db)[0] == {"id": 1} | expected
    assert (rows[1].shout, rows[1].secret, rows[1].home) == ("B", "s", Path("home"))
    assert (await rows.update(2, {"user_name": "new"})).user_name == "new"


@pytest.mark.parametrize("extra", ["allow", "ignore", "forbid"])
async def test_only_a_model_that_allows_extra_fields_takes_them_but_all_keep_them(db, extra):
    schema = pydantic.create_model("Row", id=int, n=int, __config__={"extra": extra})
    rows = await stored_earlier(db, schema, {"id": 1, "n": 0, "new": 1})
    await rows.update(1, {"n": 1})
    assert raw(db) == [{"id": 1, "n": 1, "new": 1}]
    if extra == "allow":
        assert (await rows.update(1, {"more": 2})).model_extra == {"new": 1, "more": 2}
    else:
        with pytest.raises(InvalidRowError, match="'more' is not a field"):
            await rows.update(1, {"more": 2})
