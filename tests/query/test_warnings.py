"""A query that cannot be right under its schema is logged, and no other is."""

import dataclasses
import enum
import itertools
import logging
import operator
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr, WrapValidator
from typing_extensions import TypedDict

import localsync
from localsync import F
from localsync._query import doubts
from tests.query.test_cost import counting

DAY, NAIVE = date(2026, 1, 2), datetime(2026, 1, 2, 3)
AWARE = NAIVE.replace(tzinfo=UTC)
NAMES = (f"store{number}" for number in itertools.count())


class Color(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    label: str


@dataclass
class Owner:
    name: str
    boss: "Owner | None" = None


@dataclass
class Todo:
    id: int
    title: str = ""
    due: date | None = None
    price: Decimal = Decimal(0)
    owner: Owner | None = None
    tags: list[str] = dataclasses.field(default_factory=list)
    helpers: dict[str, Owner] = dataclasses.field(default_factory=dict)


def store(schema=Todo, **options):
    """Under a new name, since a mistake is logged only once for a store."""
    return localsync.memory_collection(next(NAMES), schema=schema, **options)


@pytest.fixture
def warnings(caplog):
    """Gives the messages since it was last called."""

    def take():
        messages = caplog.messages
        caplog.clear()
        return messages

    return take


def schema_with(kind, annotation):
    fields = {"id": int, "value": annotation}
    if kind == "dataclass":
        return dataclasses.make_dataclass("Row", fields.items())
    if kind == "TypedDict":
        return TypedDict("Row", fields)
    if kind == "Struct":
        return msgspec.defstruct("Row", fields.items())
    return pydantic.create_model("Row", **{name: (cls, ...) for name, cls in fields.items()})


CONSTANTS = [True, 2, 2.5, Decimal(2), "a", b"a", UUID(int=1), DAY, NAIVE, AWARE, time(1)]
CONSTANTS += [timedelta(1), [1], (1,), {1}, {"a": 1}]
FIELDS = [  # a type, and a value of each sort that it takes
    *((type(value), [value]) for value in CONSTANTS if not isinstance(value, datetime)),
    (datetime, [NAIVE, AWARE]),
    (date | None, [DAY, None]),
    (int | str, [1, "a"]),
    (Color, [Color.RED]),
    (Literal[1, "a"], [1, "a"]),
    (Any, CONSTANTS),
    (Path, [Path("a")]),
    (IPv4Address, [IPv4Address(1)]),
    (pydantic.HttpUrl, ["http://a.example/"]),
    (SecretStr, ["a"]),
    (Owner, [Owner("a")]),
]
OPERATORS = [operator.lt, operator.add, operator.sub, operator.mul, operator.truediv]


def sort_of(value):
    """Values of two sorts are never equal."""
    if isinstance(value, int | float | Decimal):
        return "number"
    return type(value), getattr(value, "tzinfo", None)


@pytest.mark.parametrize("kind", ["dataclass", "TypedDict", "Struct", "model"])
async def test_a_constant_is_doubted_exactly_where_no_row_gives_an_answer(kind, warnings):
    for annotation, values in FIELDS:
        rows = store(schema_with(kind, annotation))
        await rows.put_many({"id": n, "value": value} for n, value in enumerate(values))
        seen = {sort_of(row["v"]) for row in rows.select(v=F.value).all()}
        for constant in CONSTANTS:
            doubts._times_met.cache_clear()  # other constants make no other mistake
            for apply in OPERATORS if kind == "dataclass" else [operator.lt]:
                results = rows.select(v=apply(F.value, constant)).all()
                is_useless = annotation is not Any and all(row["v"] is None for row in results)
                assert len(warnings()) == is_useless, (annotation, apply, constant)
            rows.where((F.value == constant) | F.value.is_in([constant, None]))
            assert len(warnings()) == 2 * (sort_of(constant) not in seen), (annotation, constant)


@pytest.mark.parametrize("kind", ["dataclass", "TypedDict", "Struct", "model"])
async def test_a_missing_field_is_named_with_the_nearest(kind, warnings):
    rows = store(schema_with(kind, list[Owner]))
    rows.where(F.value[0].boss.boss.name == "a")
    assert not warnings()
    rows.where((F.valeu == 1) & F.value[-1].boss.nmae.is_null())
    top, nested = warnings()
    assert top.endswith("it reads F.valeu, but Row has no field 'valeu'; the nearest is 'value'")
    assert nested.endswith("Owner has no field 'nmae'; the nearest is 'name'")


def joined(todos, on=F.a.id == F.b.id):
    left = localsync.memory_collection("a")
    return left.join(todos, on=on, name="b")


@pytest.mark.parametrize(
    ("build", "told"),
    [
        (lambda q: q.order_by(F.id, F.titel.desc()), "nearest is 'title'"),
        (lambda q: q.select(t=F.titel.lower()), "nearest is 'title'"),
        (lambda q: q.group_by(t=F.titel).agg(n=localsync.count()), "nearest is 'title'"),
        (lambda q: q.agg(t=F.prise.sum()), "nearest is 'price'"),
        (lambda q: q.limit(3).where(F.titel.is_missing()), "nearest is 'title'"),
        (lambda q: q.select(o=F.owner).where(F.o.nam == "a"), "nearest is 'name'"),
        (lambda q: q.select(row=F).distinct().order_by(F.row.du), "nearest is 'due'"),
        (lambda q: q.agg(all=F.collect()).select(t=F.all[0].titel), "nearest is 'title'"),
        (lambda q: q.agg(last=F.due.max()).where(F.last > "x"), "F.last (a date)"),
        (lambda q: q.agg(tax=F.price.avg() * 0.2), "F.price.avg() (a Decimal)"),
        (lambda q: joined(q, F.a.id == F.b.di), "Todo has no field 'di'"),
        (lambda q: joined(q).where(F.b.titel == F.a.anything), "nearest is 'title'"),
        (lambda q: joined(q).join(q, on=F.b.due == F.c.title, name="c"), "never equal"),
        (lambda q: q.join(joined(q), on=F[q.name].id == F.a.b.di), "Todo has no field 'di'"),
        (lambda q: q.where(F.due < "2026-01-02"), "F.due (a date) and a constant (a str)"),
        (lambda q: q.where(F.due + timedelta(1) < NAIVE), "(a date) and a constant (a naive"),
        (lambda q: q.select(p=1.2 * F.price), "a constant (a float) and F.price (a Decimal)"),
        (lambda q: q.where(F.id.is_in([1, "2"])), "a constant (a str)"),
        (lambda q: q.where(F.id.startswith("1")), "F.id (an int)"),
        (lambda q: q.where(F.due.like("2026%")), "F.due (a date)"),
        (lambda q: q.where(F.title.startswith(b"a")), "a constant (bytes)"),
        (lambda q: q.where(F.tags.contains(1)), "a list, whose items are a str"),
        (lambda q: q.where(F.tags == "home"), "F.tags (a list)"),
        (lambda q: q.where(F.due.year == 2026), "a date has no field 'year'"),
        (lambda q: q.where(F.title[0] == "a"), "no items"),
        (lambda q: q.order_by(F.due).after({"id": 1, "due": "2026"}), "`after` is given F.due"),
        (lambda q: q.order_by(F.due).after({"id": "1"}), "`after` is given F.id"),
        (lambda q: q.order_by(F.du).after({"id": 1, "du": DAY}), "nearest is 'due'"),
        (lambda q: q.index(F.titel), "an index on"),
        (lambda q: store(indexes=[(F.id, F.titel)]), "an index on"),
    ],
)
async def test_each_step_tells_its_mistake(build, told, warnings):
    build(store())
    [message] = warnings()
    assert told in message


async def test_right_queries_and_those_with_no_schema_are_quiet(warnings):
    todos = store()
    todos.where((F.due == None) | (F.due < None) | F.id.is_in([]) | (F.price > 1.5))
    todos.where(F.tags.contains("a") & F.helpers.contains("a") & F.title.contains("a"))
    todos.where((F.helpers.anyone.name.lower() == "a") & (F.tags[0].length() * 0.5 > 1))
    todos.where(F.due.coalesce("never") == "never").order_by(F.due).after({"id": 1})
    todos.order_by(F.due, F.price, F.tags, F.owner).after(Todo(1, due=DAY, owner=Owner("a")))
    todos.select(title=F.due).where(F.title < DAY).select(due=F.title - DAY).agg(t=F.due.avg())
    todos.agg(mean=F.id.avg()).where(F.mean * 0.5 > 1).count()
    joined(todos).where(F.a.whatever.year == F.b.title)
    store(None).where((F.titel == 1) & (F.a.length() == "x"))
    assert not warnings()


async def test_stored_names_are_what_queries_see(warnings):
    class Renamed(msgspec.Struct, rename="camel", tag="one"):
        id: int
        due_at: date
        point: Point

    class Aliased(BaseModel):
        id: int
        due_at: date = Field(alias="deadline")

    store(Renamed).where((F.dueAt == DAY) & (F.type == "one") & (F.point[-1] == "a"))
    store(Aliased).where(F.due_at == DAY)
    assert not warnings()
    store(Renamed).where((F.due_at == DAY) & (F.point.x == 1) & (F.point[0] == "a"))
    store(Aliased).where(F.deadline == DAY)
    renamed, by_name, by_place, aliased = warnings()
    assert renamed.endswith("stored name, 'dueAt'")
    assert "a tuple has no field 'x'" in by_name
    assert "never equal" in by_place
    assert aliased.endswith("stored name, 'due_at'")


@pytest.mark.parametrize(
    ("kind", "annotation", "right", "wrong"),
    [
        ("model", pydantic.AwareDatetime, AWARE, NAIVE),
        ("model", pydantic.NaiveDatetime, NAIVE, AWARE),
        ("Struct", Annotated[datetime, msgspec.Meta(tz=True)], AWARE, NAIVE),
        ("dataclass", Annotated[datetime, msgspec.Meta(tz=False)], NAIVE, AWARE),
        ("model", pydantic.Json[int], 1, "1"),
        ("model", pydantic.Base64Bytes, b"a", "YQ=="),
        ("model", pydantic.Secret[date], DAY, "a"),
        ("model", Annotated[date, BeforeValidator(str)], DAY, "a"),
    ],
)
async def test_what_a_schema_says_beyond_the_class(kind, annotation, right, wrong, warnings):
    rows = store(schema_with(kind, annotation))
    rows.where(F.value < right)
    assert not warnings()
    rows.where(F.value < wrong)
    assert len(warnings()) == 1


class Pet(BaseModel):
    name: str = ""


class Dog(Pet):
    breed: str = "pug"


class Loose(TypedDict):
    a: int


class Open(BaseModel, extra="allow"):
    id: int
    loose: Loose | None = None


@dataclass
class Converting:
    id: int
    price: float = 1.0

    def __post_init__(self):
        self.price = Decimal(self.price)


class Serialized(BaseModel):
    id: int
    address: Annotated[IPv4Address, pydantic.PlainSerializer(int)]


def model_with(annotation):
    return schema_with("model", annotation)


@pytest.mark.parametrize(
    ("schema", "fields", "test"),
    [
        (Open, {"more": 1}, F.more == 1),
        (Open, {"loose": {"a": 1, "b": 2}}, F.loose.b == 2),
        (Converting, {}, F.price * Decimal(2) == 2),
        (Serialized, {"address": "0.0.0.1"}, F.address == 1),
        (model_with(Owner | Pet | int), {"value": Owner("a", Owner("b"))}, F.value.boss.name),
        (model_with(dict[int, str]), {"value": {1: "a"}}, F.value[1] == "a"),
        (model_with(pydantic.RootModel[list[int]]), {"value": [1]}, F.value[0] == 1),
        (model_with(pydantic.JsonValue), {"value": {"a": [1]}}, F.value.a[0] == 1),
        (
            model_with(Annotated[datetime, AfterValidator(datetime.date)]),
            {"value": NAIVE},
            F.value == DAY,
        ),
        (
            model_with(Annotated[int, WrapValidator(lambda value, validate: value)]),
            {"value": "a"},
            F.value == "a",
        ),
        (
            model_with(Annotated[Pet, BeforeValidator(Dog.model_validate)]),
            {"value": {}},
            F.value.breed == "pug",
        ),
    ],
)
async def test_a_query_that_finds_a_row_is_never_doubted(schema, fields, test, warnings):
    rows = store(schema)
    await rows.put({"id": 1, **fields})
    assert rows.where(test).count() == 1
    assert not warnings()


async def test_old_rows_show_their_keys_and_unchecked_defaults(db, mode, warnings):
    @dataclass
    class View:
        tags: list[str] = ()

    class Model(BaseModel):
        due: date = "never"
        pet: Pet = Dog()

    for schema, test in [(View, F.tags == ()), (Model, (F.due == "never") & F.pet.breed)]:
        old = await db.collection("old")
        await old.put({"id": 1})
        await old.close()
        rows = await db.collection("old", schema=schema, mode=mode)
        assert len(await rows.where(test & (F.id == 1)).fetch()) == 1
        await rows.close()
    assert not warnings()


async def test_a_model_that_is_not_fully_defined_is_no_error(warnings):
    class Early(BaseModel):
        id: int
        later: "Undefined"  # noqa: F821

    assert store(Early, indexes=[F.di]).where(F.di == 1).all() == []
    assert not warnings()


async def test_it_is_logged_once_with_the_callers_line_and_changes_no_result(db, mode, caplog):
    todos = await db.collection(next(NAMES), schema=Todo, mode=mode)
    await todos.put(Todo(1, due=DAY))
    line = sys._getframe().f_lineno
    for constant in ("a", "b", 3):
        assert await todos.where(F.due < constant).limit(1).fetch() == []
        assert len(await todos.where(F.helpers[str(constant)].nmae.is_null()).fetch()) == 1
        assert await db.transaction(lambda: todos.where(F.titel == 1).count()) == 0
    assert [record.lineno - line for record in caplog.records] == [2, 3, 4]
    for record in caplog.records:
        assert (record.name, record.levelname, record.pathname) == (
            "localsync",
            "WARNING",
            __file__,
        )
        assert record.message.startswith(f"{__file__}:{record.lineno}: a query on {todos.name!r}")


async def test_the_log_gets_no_value_and_no_raw_text(warnings):
    todos = store()
    todos.where((F.id == "hush") | (F.id == SecretStr("hush")) | F.id.is_in(["hush"]))
    todos.where((F.helpers["hush"].nmae == 1) | (F.title.coalesce("hush") + "hush" > 1))
    todos.where((F["a\n\x1b[2J%s\ud800"] == 1) | (F["x" * 100_000] == 1))
    messages = warnings()
    assert len(messages) == 6
    for message in messages:
        assert "hush" not in message
        assert message.isprintable()
        assert len(message) < len(__file__) + 400


async def test_a_log_filter_that_raises_harms_no_query(monkeypatch):
    monkeypatch.setattr(logging.getLogger("localsync"), "filters", [lambda record: 1 / 0])
    assert store().where(F.titel == 1).all() == []


async def test_checking_takes_linear_time_and_says_little(warnings):
    todos = store()

    def cost(size):
        shared = F.id
        for _ in range(size // 20):
            shared = shared + shared
        chain = reduce(operator.and_, [F.id != n for n in range(size)])
        test = chain & (shared > 1) & F.id.is_in(range(size))
        with counting() as lines:
            todos.where(test)
        return lines[0]

    assert cost(1000) < 11 * cost(100)
    todos.where(reduce(operator.or_, [F[f"field{n}"] == 1 for n in range(5000)]))
    assert len(warnings()) == 10
