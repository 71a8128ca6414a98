"""What each kind of write sends."""

from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal, localcontext
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest

import localsync
from localsync import MISSING, F
from localsync.replication import Patch
from tests.connections.support import raw

ROW = {"id": 1, "text": "milk", "stock": 5, "at": 0}
MERGE = {"todos": {"stock": "add", "at": "last"}}


def patch(kind, key=1, store="todos", **fields):
    return Patch(store=store, key=key, kind=kind, **fields)


def checked(kind, key=1, **fields):
    return patch(kind, key, checked=True, **fields)


@pytest.fixture
async def till(fleet, mode):
    """Offline, with one row from the server."""
    fleet.server.put("todos", ROW)
    machine = await fleet.start(merge=MERGE, options={"mode": mode})
    machine.go_offline()
    return machine


def bump(name, step=1):
    return lambda row: row.update({name: row[name] + step})


WRITES = {
    "insert": (lambda c: c.insert({"id": 2}), [checked("insert", 2, set={"id": 2})]),
    "put of a new row": (lambda c: c.put({"id": 2}), [patch("put", 2, set={"id": 2})]),
    "put over a row": (
        lambda c: c.put({"id": 1, "text": "tea"}),
        [patch("put", set={"id": 1, "text": "tea"})],
    ),
    "put_many": (
        lambda c: c.put_many([{"id": 3}, ROW, {"id": 2}]),
        [patch("put", 3, set={"id": 3}), patch("put", 2, set={"id": 2})],
    ),
    "delete": (lambda c: c.delete(1), [patch("delete")]),
    "update by a mapping": (
        lambda c: c.update(1, {"text": "milk", "stock": 9, "at": MISSING}),
        [patch("update", set={"stock": 9, "at": MISSING})],
    ),
    "update by a function": (
        lambda c: c.update(1, lambda row: row.update(text="tea", note=None)),
        [
            checked(
                "update",
                set={"text": "tea", "note": None},
                expect={"text": "milk", "note": MISSING},
            )
        ],
    ),
    "merged fields": (
        lambda c: c.update(1, lambda row: row.update(stock=3, at=7)),
        [checked("update", set={"at": 7}, add={"stock": -2})],
    ),
    "a value that cannot be added": (
        lambda c: c.update(1, bump("stock", 0.5)),
        [checked("update", set={"stock": 5.5}, expect={"stock": 5})],
    ),
    "update of a default": (
        lambda c: c.update(2, {"stock": 1}, default={"text": ""}),
        [checked("insert", 2, set={"id": 2, "text": "", "stock": 1})],
    ),
}


@pytest.mark.parametrize("name", WRITES)
async def test_a_bare_write_is_one_mutation(till, name):
    write, patches = WRITES[name]
    await write(till.todos)
    assert await till.unsent_patches() == [patches]


NO_CHANGES = {
    "the same row": lambda c: c.put(ROW),
    "its fields in another order": lambda c: c.put(dict(reversed(ROW.items()))),
    "the same value": lambda c: c.update(1, {"text": "milk"}),
    "no row": lambda c: c.delete(2, missing_ok=True),
}


@pytest.mark.parametrize("name", NO_CHANGES)
async def test_a_write_that_changes_nothing_sends_nothing(till, name):
    write = NO_CHANGES[name](till.todos)
    await till.replication.confirm(write)
    assert (await till.unsent_patches(), till.replication.status.unsent) == ([], 0)


async def test_neither_does_a_transaction_that_undoes_itself_or_fails(till):
    def there_and_back():
        till.todos.update(1, bump("stock"))
        till.todos.update(1, bump("stock", -1))
        till.db.collection("local").put({"id": 1})

    def fail():
        till.todos.delete(1)
        raise PermissionError

    await till.db.transaction(there_and_back)
    with pytest.raises(PermissionError):
        await till.db.transaction(fail)
    with pytest.raises(localsync.DuplicateKeyError):
        await till.todos.insert(ROW)
    assert await till.unsent_patches() == []


async def test_a_write_on_a_query_is_one_checked_mutation(till):
    till.todos.put({"id": 2, "text": "milk"})
    milk = till.todos.where(F.text == "milk").order_by(F.id)
    await milk.update({"text": "tea"})
    await milk.update({"text": "none is left"})
    await till.todos.order_by(F.id).delete()
    _, updated, deleted = await till.unsent_patches()
    assert updated == [
        checked("update", key, set={"text": "tea"}, expect={"text": "milk"}) for key in (1, 2)
    ]
    assert deleted == [checked("delete", 1), checked("delete", 2)]


async def test_a_transaction_has_its_patches_in_call_order_and_each_rows_check_first(till):
    def body():
        till.todos.update(1, {"text": "tea"})
        till.notes.put({"id": "n"})
        till.db.collection("local").put({"id": 1})
        till.todos.update(1, {"stock": 4, "note": "x"})
        till.notes.update("n", {"seen": True})

    await till.db.transaction(body)
    assert await till.unsent_patches() == [
        [
            checked("update", set={"text": "tea"}, expect={"text": "milk", "note": MISSING}),
            checked("insert", "n", store="notes", set={"id": "n"}),
            patch("update", set={"note": "x"}, add={"stock": -1}),
            patch("update", "n", store="notes", set={"seen": True}),
        ]
    ]


async def test_a_put_in_a_transaction_sends_only_what_it_changed(till):
    await till.db.transaction(lambda: till.todos.put(till.todos[1] | {"text": "tea"}))
    await till.db.transaction(lambda: till.todos.delete(1))
    assert await till.unsent_patches() == [
        [checked("update", set={"text": "tea"}, expect={"text": "milk"})],
        [checked("delete")],
    ]


async def test_a_row_that_is_made_anew_depends_on_all_its_fields(till):
    def body():
        till.todos.delete(1)
        till.todos.insert({"id": 1, "new": 1})

    await till.db.transaction(body)
    expect = {"id": 1, "text": "milk", "new": MISSING}
    assert await till.unsent_patches() == [
        [checked("delete", expect=expect), patch("insert", set={"id": 1, "new": 1})]
    ]


async def test_what_a_nested_transaction_undid_is_not_sent(till):
    def inner():
        till.todos.delete(1)
        raise PermissionError

    def outer():
        with pytest.raises(PermissionError):
            till.db.transaction(inner)
        till.todos.insert({"id": 2})

    await till.db.transaction(outer)
    assert await till.unsent_patches() == [[checked("insert", 2, set={"id": 2})]]


@pytest.mark.parametrize("shares_a_commit", [False, True])
async def test_any_write_to_the_row_of_an_undecided_insert_is_checked(till, shares_a_commit):
    for write in (
        lambda: till.todos.insert({"id": 2, "text": "a", "stock": 1}),
        lambda: till.todos.update(2, {"text": "b", "left out": 1, "stock": 7}),
        lambda: till.todos.put({"id": 2, "text": "c", "left out": 1, "stock": 7}),
        lambda: till.todos.delete(2),
    ):
        write()
        if not shares_a_commit:
            await till.db.flush()
    await till.db.flush()
    assert (await till.unsent_patches())[1:] == [
        [checked("update", 2, set={"text": "b", "stock": 7, "left out": 1}, expect={"text": "a"})],
        [checked("update", 2, set={"text": "c"}, expect={"text": "b"})],
        [checked("delete", 2, expect={"id": 2, "text": "c", "left out": 1})],
    ]


async def test_once_the_insert_is_decided_they_are_bare_again(till):
    await till.todos.insert({"id": 2})
    await till.sync()
    till.go_offline()
    await till.todos.delete(2)
    assert await till.unsent_patches() == [[patch("delete", 2)]]


async def test_a_difference_is_exact_in_any_context_and_a_null_counts_as_zero(till):
    large = Decimal("1" * 40 + ".01")
    await till.todos.update(1, {"stock": None})
    with localcontext(prec=3):
        await till.todos.update(1, lambda row: row.update(stock=Decimal("0.01")))
        await till.todos.update(1, lambda row: row.update(stock=large))
    differences = [patches[0].add for patches in await till.unsent_patches()]
    assert differences == [{}, {"stock": Decimal("0.01")}, {"stock": Decimal("1" * 40)}]


async def test_a_typed_update_does_not_send_the_defaults_that_it_fills_in(fleet):
    @dataclass
    class Todo:
        id: int
        price: float
        text: str = ""
        note: str = "none"

    fleet.server.put("todos", {"id": 1, "price": 2})
    till = await fleet.start(options={"schema": Todo})
    till.go_offline()
    await till.todos.update(1, {"text": "tea"})
    fleet.server.put("todos", {"id": 1, "price": 3, "note": "theirs"})
    await till.sync()
    assert till.todos[1] == Todo(1, 3.0, "tea", "theirs")


@dataclass
class Item:
    id: int
    name: str = ""
    price: float = 0.0
    due: date | None = None
    note: str = "none"


SERVERS_ITEM = {"id": 1, "name": "a", "price": Decimal("1.50"), "due": "2025-03-01"}


@pytest.mark.parametrize(
    ("name", "value"), [("price", 2.5), ("due", date(2026, 1, 1)), ("note", "mine")]
)
async def test_nor_does_a_typed_row_conflict_with_itself(fleet, mode, name, value):
    fleet.server.put("todos", SERVERS_ITEM)
    till = await fleet.start(options={"schema": Item, "mode": mode})
    till.go_offline()
    await till.todos.update(1, {"name": "b"})
    await till.todos.update(1, lambda item: setattr(item, name, value))
    await till.sync()
    assert await till.codes() == []
    assert fleet.server.rows["todos"][1] == SERVERS_ITEM | {"name": "b", name: value}


async def test_putting_a_typed_row_back_as_it_was_changes_nothing(fleet):
    fleet.server.put("todos", SERVERS_ITEM)
    till = await fleet.start(options={"schema": Item})
    stored = raw(till.db.path, "SELECT * FROM todos")
    till.go_offline()
    await till.todos.put(till.todos[1])
    await till.db.transaction(lambda: till.todos.put(till.todos[1]))
    assert (await till.unsent_patches(), raw(till.db.path, "SELECT * FROM todos")) == ([], stored)


@dataclass
class AsDataclass:
    id: int
    name: str
    cost: float
    price: float = 0
    token: UUID = field(default_factory=uuid4)
    slug: str = ""

    def __post_init__(self):
        self.slug = self.slug or self.name


class AsStruct(msgspec.Struct):
    id: int
    name: str
    cost: float
    price: float = 0
    token: UUID = msgspec.field(default_factory=uuid4)
    slug: str = ""

    def __post_init__(self):
        self.slug = self.slug or self.name


class AsModel(pydantic.BaseModel):
    id: int
    name: str
    cost: float
    price: float = 0
    token: UUID = pydantic.Field(default_factory=uuid4)
    slug: str = ""

    def model_post_init(self, context):
        self.slug = self.slug or self.name


@pytest.mark.parametrize("schema", [AsDataclass, AsStruct, AsModel])
@pytest.mark.parametrize("edit", [{"name": "new"}, lambda row: setattr(row, "name", "new")])
async def test_a_typed_update_sends_no_default_or_conversion_of_any_kind(fleet, schema, edit):
    fleet.server.put("todos", {"id": 1, "name": "old", "cost": 2, "unknown": 1})
    till = await fleet.start(options={"schema": schema})
    till.go_offline()
    await till.todos.update(1, {"name": "old"})
    await till.todos.update(1, edit)
    [[sent]] = await till.unsent_patches()
    assert sent.set == {"name": "new", "slug": "old"}


@dataclass
class Nested:
    theme: str
    discount: float = 0


def typed_as(kind, annotation, default):
    """A class of the fields `id`, `name` and `extra`, and the last has this type and default."""
    fields = [("id", int), ("name", str), ("extra", annotation, default)]
    if kind == "pydantic":
        return pydantic.create_model("Row", id=int, name=str, extra=(annotation, default))
    return {"dataclass": make_dataclass, "struct": msgspec.defstruct}[kind]("Row", fields)


KINDS = ["dataclass", "struct", "pydantic"]
# A type, a default, and what the server has. Each default changes when it is validated.
UNVALIDATED = {
    "number": (float, 0, {}),
    "tuple": (list[str], (), {}),
    "date": (date, "2030-01-01", {}),
    "decimal": (Decimal, 0.2, {}),
    "nested": (Nested | None, None, {"extra": {"theme": "light"}}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", UNVALIDATED)
async def test_nor_a_default_that_validation_changes(fleet, kind, case):
    annotation, default, stored = UNVALIDATED[case]
    fleet.server.put("todos", {"id": 1, "name": "a", **stored})
    till = await fleet.start(options={"schema": typed_as(kind, annotation, default)})
    till.go_offline()
    await till.todos.update(1, {"name": "a"})
    await till.todos.update(1, {"name": "b"})
    await till.todos.update(1, lambda row: setattr(row, "name", "c"))
    assert [each.set for [each] in await till.unsent_patches()] == [{"name": "b"}, {"name": "c"}]


def put_back(todos, edit):
    row = todos[1]
    edit(row)
    return todos.put(row)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["mapping", "function", "put", "put in a transaction"])
@pytest.mark.parametrize(
    ("annotation", "default", "value"),
    [
        (int | bool, 0, False),
        (Decimal, Decimal("0"), Decimal("0.00")),
        (date, "2030-01-01", date(2030, 1, 1)),
        (int, None, 5),
    ],
)
async def test_but_a_value_that_is_set_in_a_defaults_place_is_sent(
    fleet, kind, way, annotation, default, value
):
    fleet.server.put("todos", {"id": 1, "name": "a"})
    till = await fleet.start(options={"schema": typed_as(kind, annotation, default)})
    todos = till.todos

    def edit(row):
        row.extra = value

    write = {
        "mapping": lambda: todos.update(1, {"extra": value}),
        "function": lambda: todos.update(1, edit),
        "put": lambda: put_back(todos, edit),
        "put in a transaction": lambda: till.db.transaction(lambda: put_back(todos, edit)),
    }[way]()
    await till.replication.confirm(write)
    assert repr(fleet.server.rows["todos"][1]) == repr({"id": 1, "name": "a", "extra": value})


async def test_and_so_is_one_that_a_factory_would_give_for_now(fleet):
    days = [date(2030, 1, 1)]
    schema = typed_as("dataclass", date, field(default_factory=lambda: days[-1]))
    fleet.server.put("todos", {"id": 1, "name": "a"})
    till = await fleet.start(options={"schema": schema})
    await till.replication.confirm(till.todos.update(1, {"name": "b", "extra": days[0]}))
    days.append(date(2030, 1, 2))
    assert till.todos[1].extra == fleet.server.rows["todos"][1]["extra"] == days[0]


async def test_mending_a_default_that_cannot_be_written_sends_no_other(fleet):
    @dataclass
    class Sloppy:
        id: int
        count: int = None
        price: float = 0

    fleet.server.put("todos", {"id": 1})
    till = await fleet.start(options={"schema": Sloppy})
    await till.replication.confirm(till.todos.update(1, {"count": 5}))
    assert fleet.server.rows["todos"][1] == {"id": 1, "count": 5}


async def test_a_mutation_has_its_time_version_and_a_copy_of_its_meta(fleet):
    till = await fleet.start(version=3)
    till.go_offline()
    meta = {"user": UUID(int=7), "tags": ["a"]}
    before = datetime.now(UTC)
    write = till.db.transaction(lambda: till.todos.put({"id": 1}), meta=meta)
    meta["tags"].append("later")
    await write
    await till.todos.put({"id": 2})
    first, second = await till.replication.unsent()
    assert (first.meta, second.meta) == ({"user": UUID(int=7), "tags": ["a"]}, None)
    assert before <= first.at <= second.at <= datetime.now(UTC)
    assert (first.version, first.writer) == (3, second.writer)
    assert first.number < second.number
    assert first.id != second.id
    assert first.writer not in repr(first)
    assert await till.replication.unsent(1) == [first]


async def test_a_bad_meta_is_refused_at_the_call(db):
    with pytest.raises(TypeError, match="meta must be a dict"):
        db.transaction(dict, meta="who")
    with pytest.raises(ValueError, match="'who' holds a value of type object"):
        db.transaction(dict, meta={"who": object()})
    with pytest.raises(ValueError, match="give meta to that one"):
        await db.transaction(lambda: db.transaction(dict, meta={"a": 1}))


async def test_every_kind_of_value_and_key_gets_there_and_back(fleet):
    row = {
        "id": UUID(int=1),
        "n": "\ud800\0",
        "$ls.int": (1, {2}, b"3", 10**30, Decimal("1.50"), datetime(2020, 1, 1, tzinfo=UTC)),
    }
    options = {"key": ("id", "n")}
    one, other = await fleet.start("a", options=options), await fleet.start("b", options=options)
    key = (row["id"], row["n"])
    await one.todos.insert(row | {"\udfff": 1})
    await one.todos.update(key, lambda draft: draft.__delitem__("\udfff"))
    assert await one.replication.unsent_keys(one.todos) <= {key}
    await one.sync()
    await other.sync()
    assert localsync.deep_equals(dict(other.todos), {key: row}, strict=True)
