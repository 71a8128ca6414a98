"""A typed row comes back equal, or its write is refused."""

import asyncio
import base64
import itertools
import json
import traceback
from dataclasses import dataclass, field
from enum import StrEnum
from ipaddress import IPv4Address, ip_address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import msgspec
import pydantic
import pydantic.dataclasses
import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, SecretStr
from typing_extensions import TypedDict

import localsync
from localsync import MISSING, F, InvalidRowError
from tests.values.schemas import define
from tests.values.support import sql

T = TypeVar("T")


def model(kind, default=..., **config):
    return pydantic.create_model("Row", id=int, value=(kind, default), __config__=config)


def collection(schema, **options):
    return localsync.memory_collection("rows", schema=schema, **options)


async def refusal(write, match):
    with pytest.raises(InvalidRowError, match=match) as raised:
        await write()
    return raised.value


def get(row, name):
    return row[name] if isinstance(row, dict) else getattr(row, name)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


# Each has three inputs, whose values ascend. Base64 of these texts is in another order.
OWN_TYPES = {
    "Path": (Path, ["/a", "/b", "/c"]),
    "HttpUrl": (pydantic.HttpUrl, ["https://a.org", "https://b.org/x", "https://c.org"]),
    "IPvAnyAddress": (pydantic.IPvAnyAddress, ["10.0.0.1", "10.0.0.2", "::1"]),
    "SecretStr": (SecretStr, ["one", "three", "two"]),
    "Base64Bytes": (pydantic.Base64Bytes, [b"AA==", b"gIE=", b"/w=="]),
    "Base64Str": (pydantic.Base64Str, [encoded("a"), encoded("é"), encoded("ж")]),
    "Json": (pydantic.Json[int], ["9", "10", "11"]),
}


@pytest.mark.parametrize("indexes", [[], [F.value]], ids=["scan", "index"])
@pytest.mark.parametrize("name", OWN_TYPES)
@pytest.mark.parametrize("schema", ["model", "pydantic dataclass"])
async def test_pydantics_own_types_are_stored_updated_and_queried(db, mode, schema, name, indexes):
    kind, inputs = OWN_TYPES[name]
    row = define(schema, {"id": int, "value": kind}).cls
    low, middle, high = expected = [row(id=n, value=each) for n, each in enumerate(inputs)]
    rows = await db.collection("rows", schema=row, mode=mode, indexes=indexes)
    async with rows.where(F.value == middle.value).live() as live:
        await rows.put_many([row(id=n, value=inputs[0]) for n in (0, 1)])
        await rows.update(1, {"value": inputs[1]})
        await rows.update(
            2, lambda r: setattr(r, "value", high.value), default={"value": inputs[0]}
        )
        assert live.rows == [middle]
    async with localsync.connect(db.name) as other:
        rows = await other.collection("rows", schema=row, mode=mode, indexes=indexes)
        assert await rows.export() == expected
        assert await rows.where(F.value == middle.value).fetch() == [middle]
        assert await rows.where(F.value.is_in([low.value, high.value])).fetch() == [low, high]
        assert await rows.where(F.value > low.value).fetch() == [middle, high]
        assert await rows.order_by(F.value.desc()).limit(2).fetch() == [high, middle]
        page = rows.where(F.value > low.value).order_by(F.value).limit(2)
        assert await page.fetch() == [middle, high]


@pytest.mark.parametrize("kind", ["dataclass", "TypedDict", "Struct", "pydantic dataclass"])
async def test_paths_and_addresses_serve_in_every_kind_of_schema_and_as_keys(db, mode, kind):
    host = define(kind, {"id": Path, "address": IPv4Address}).cls
    rows = await db.collection("rows", schema=host, mode=mode, indexes=[F.address])
    await rows.put(host(id=Path("/a"), address=ip_address("10.0.0.1")))
    await rows.update(Path("/a"), {"address": ip_address("10.0.0.2")})
    await rows.update(Path("/b"), {}, default={"address": "10.0.0.3"})
    query = rows.where(F.address == ip_address("10.0.0.2"))
    assert await query.fetch() == [host(id=Path("/a"), address=ip_address("10.0.0.2"))]
    assert (await query.explain()).index is not None
    [(text,)] = sql(db, "SELECT value FROM rows WHERE key = '/b'")
    assert json.loads(text) == {"id": "/b", "address": "10.0.0.3"}
    for wrong in ("10.0.0", 1.5, Path("a")):
        error = await refusal(lambda w=wrong: rows.update("/a", {"address": w}), "address")
        assert error.field == "address"


async def test_a_path_key_that_an_edit_deletes_is_gone():
    row = model(dict[Path, int])
    rows = collection(row)
    await rows.put(row(id=1, value={"a": 1, "b": 2}))
    await rows.update(1, lambda draft: draft.value.pop(Path("a")))
    assert rows[1].value == {Path("b"): 2}


async def test_decoded_bytes_given_for_base64_are_kept_or_refused_and_not_emptied():
    rows = collection(model(pydantic.Base64Bytes))
    await rows.put({"id": 1, "value": b"AA=="})
    binary = bytes(range(128, 256))
    assert (await rows.update(1, {"value": binary})).value == binary
    error = await refusal(lambda: rows.update(1, {"value": b"!?!?"}), "is not Base64")
    assert (error.field, rows[1].value) == ("value", binary)


async def test_json_may_be_given_as_its_value_and_keeps_the_secrets_in_it():
    class Login(BaseModel):
        password: SecretStr

    rows = collection(model(pydantic.Json[Login] | None))
    await rows.put({"id": 1, "value": None})
    await rows.update(1, {"value": Login(password="a")})
    await rows.put(rows[1])
    assert rows[1].value == Login(password="a")


async def test_a_root_model_holds_its_value_decoded():
    blob = pydantic.RootModel[pydantic.Base64Bytes]
    rows = collection(model(blob))
    for value in (blob(b"YWJjZA=="), b"YWJjZA=="):
        assert (await rows.put({"id": 1, "value": value})).value.root == b"abcd"


class Move(BaseModel, frozen=True):
    amount: int


class Deposit(Move):
    pass


class Withdrawal(Move):
    pass


class Transfer(Move):
    to: str


class Priced(BaseModel):
    amount: int


class Detailed(BaseModel):
    """It takes an `amount` with more fields set, which pydantic prefers."""

    amount: int
    unit: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def add_unit(cls, fields):
        return {"unit": "EUR"} | fields


class Point(NamedTuple):
    x: int


class Size(NamedTuple):
    x: int


class Color(StrEnum):
    RED = "red"


class Box(BaseModel, Generic[T]):
    item: T


def count_up(number):
    return number + 1


MONEY = Deposit | Withdrawal
DEPOSIT, WITHDRAWAL = Deposit(amount=5), Withdrawal(amount=5)
BY_NAME = Annotated[Path, PlainSerializer(lambda path: path.name)]
LOST = {
    "a union's member": (MONEY, WITHDRAWAL, "come back as a Deposit"),
    "a subclass in a union": (Move | Deposit, DEPOSIT, "come back as a Move"),
    "a class and a dict": (dict | Deposit, DEPOSIT, "come back as a dict"),
    "members of a set": (frozenset[MONEY], frozenset({DEPOSIT, WITHDRAWAL}), "come back as"),
    "in a list": (list[MONEY], [DEPOSIT, WITHDRAWAL], r"'value'\[1\]"),
    "beside a shorter list": (list[list[MONEY] | None], [None, [], [WITHDRAWAL]], "a Deposit"),
    "beside its base": (list[Move], [Move(amount=1), Transfer(amount=1, to="a")], "without 'to'"),
    "a union of lists": (list[Deposit] | list[Withdrawal], [WITHDRAWAL], "as a Deposit"),
    "its first member": (list[Priced] | list[Detailed], [Priced(amount=5)], "as a Detailed"),
    "a named tuple": (Point | Size, Size(1), "come back as a Point"),
    "an enum": (str | Color, Color.RED, "come back as a str"),
    "another class": (Deposit, WITHDRAWAL, "where the schema has a Deposit"),
    "a subclass's fields": (Move, Transfer(amount=1, to="a"), "without 'to'"),
    "a validator": (Annotated[int, AfterValidator(count_up)], 1, "running it twice"),
    "one that settles late": (
        Annotated[str, AfterValidator(lambda text: text.removeprefix("Re: "))],
        "Re: Re: hello",
        "running it twice",
    ),
    "a serializer": (BY_NAME, Path("/srv/a"), "serializer"),
    "a path under Any": (Any, Path("a"), "PosixPath"),
}


@pytest.mark.parametrize("case", LOST)
async def test_what_would_come_back_as_something_else_is_refused_by_field(case):
    kind, value, why = LOST[case]
    row = model(kind | None)
    rows = collection(row)
    await rows.put({"id": 1, "value": None})
    unvalidated = row.model_construct(id=1, value=value)
    for write in (
        lambda: rows.put(unvalidated),
        lambda: rows.insert({"id": 2, "value": value}),
        lambda: rows.replace([unvalidated]),
        lambda: rows.update(1, {"value": value}),
        lambda: rows.update(1, lambda draft: setattr(draft, "value", value)),
        lambda: rows.update(2, {}, default={"value": value}),
    ):
        error = await refusal(write, why)
        assert (error.store, error.field) == ("rows", "value")
    assert dict(rows) == {1: row(id=1, value=None)}


async def test_a_source_is_held_to_the_same():
    async def source(sync):
        with sync.batch() as batch:
            batch.put({"id": 1, "value": WITHDRAWAL})

    error = await refusal(collection(model(MONEY), source=source).preload, "Withdrawal")
    assert error.field == "value"


async def test_a_default_keeps_its_class_too():
    for kind, default in [(MONEY, WITHDRAWAL), (str | Color, Color.RED), (Any, Path("a"))]:
        rows = collection(model(kind, default))
        assert (await refusal(lambda rows=rows: rows.put({"id": 1}), "come back")).field == "value"


async def test_a_post_init_that_changes_a_field_each_time_is_refused_unless_equality_omits_it():
    clock = itertools.count()

    def stamped(compare):
        @dataclass
        class Stamped:
            id: int
            seen: int = field(default=0, compare=compare)

            def __post_init__(self):
                self.seen = next(clock)

        return collection(Stamped)

    assert (await refusal(lambda: stamped(True).put({"id": 1}), "twice")).field == "seen"
    assert (await stamped(False).put({"id": 1})).id == 1


class Tagged(BaseModel):
    kind: Literal["in"] = "in"


class OtherTagged(BaseModel):
    kind: Literal["out"] = "out"


class Grid:
    """As an array, it has no plain answer to `==`."""

    def __init__(self, cells):
        self.cells = cells

    def __eq__(self, other):
        raise ValueError("ambiguous")


def as_transfer(value, handler):
    return Transfer(**value) if "to" in value else handler(value)


SORTED = AfterValidator(lambda items: sorted(items, key=lambda item: item.kind))
ONLY_OUT = AfterValidator(lambda items: [item for item in items if item.kind == "out"])
TRANSFER = Transfer(amount=1, to="a")
KEPT = {
    "a subclass with no more fields": (Move, DEPOSIT, Move(amount=5)),
    "an instance under Any": (Any, DEPOSIT, {"amount": 5}),
    "an instance for a dict": (dict[str, int], DEPOSIT, {"amount": 5}),
    "an enum for a str": (str, Color.RED, "red"),
    "a dict for a union": (MONEY, {"amount": 5}, DEPOSIT),
    "a generic without its argument": (Box[int], Box(item=1), Box[int](item=1)),
    "a subclass that a validator picks": (
        Annotated[Move, pydantic.WrapValidator(as_transfer)],
        TRANSFER,
        TRANSFER,
    ),
    "a list that a validator sorts": (
        Annotated[list[Tagged | OtherTagged], SORTED],
        [OtherTagged(), Tagged()],
        [Tagged(), OtherTagged()],
    ),
    "a list that a validator thins": (
        Annotated[list[Tagged | OtherTagged], ONLY_OUT],
        [Tagged(), OtherTagged()],
        [OtherTagged()],
    ),
    "a path with a serializer, that a validator changes": (
        Annotated[Path, AfterValidator(lambda p: p.with_suffix(".txt")), PlainSerializer(str)],
        Path("a"),
        Path("a.txt"),
    ),
    "a list that may be given as JSON": (pydantic.Json[list[int]] | list[int], [1], [1]),
}


@pytest.mark.parametrize("case", KEPT)
async def test_what_loses_nothing_is_taken(case):
    kind, value, expected = KEPT[case]
    row = model(kind)
    rows = collection(row)
    for write in (
        lambda: rows.put(row.model_construct(id=1, value=value)),
        lambda: rows.update(1, {"value": value}),
        lambda: rows.update(1, lambda draft: setattr(draft, "value", value)),
    ):
        back = (await write()).value
        assert (type(back), back) == (type(expected), expected)


async def test_a_value_that_cannot_be_compared_is_stored_by_its_serializer():
    to_grid = pydantic.PlainValidator(lambda v: v if isinstance(v, Grid) else Grid(v))
    row = model(Annotated[Grid, to_grid, PlainSerializer(lambda grid: grid.cells)])
    assert (await collection(row).put(row(id=1, value=[1]))).value.cells == [1]


@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        (list[str], (), []),
        (Path, "a", Path("a")),
        (pydantic.HttpUrl, "https://a.org", pydantic.HttpUrl("https://a.org/")),
        (Annotated[str, AfterValidator(str.lower)], "A", "a"),
    ],
)
async def test_a_default_that_its_type_converts_is_stored_converted(kind, default, expected):
    rows = collection(model(kind, default))
    assert (await rows.put({"id": 1})).value == expected
    assert (await rows.update(1, {"value": MISSING})).value == expected


async def test_a_default_that_never_settles_is_refused():
    rows = collection(model(Annotated[int, AfterValidator(count_up)], 0))
    await refusal(lambda: rows.put({"id": 1}), "twice")


async def test_an_alias_that_is_another_fields_name_swaps_nothing():
    class Page(BaseModel):
        id: int
        name: str = Field(alias="title")
        title: str = Field(alias="heading")

    page = Page(id=1, title="name", heading="title")
    rows = collection(Page)
    assert await rows.put(page) == page
    assert await rows.put({"id": 1, "title": "name", "heading": "title"}) == page
    assert (await rows.update(1, {"title": "new"})).name == "name"


async def test_a_model_may_be_completed_after_its_collection_is_made():
    class Tree(BaseModel):
        id: int
        leaves: "list[Leaf]" = []

    rows = collection(Tree)
    await refusal(lambda: rows.put({"id": 1}), "not fully defined")

    class Leaf(BaseModel):
        blob: pydantic.Base64Bytes
        tree: Tree | None = None

    Tree.model_rebuild()
    tree = Tree(id=1, leaves=[Leaf(blob=b"gIE=", tree=Tree(id=2, leaves=[Leaf(blob=b"/w==")]))])
    assert await rows.put(tree) == tree


@pydantic.dataclasses.dataclass
class Stock:
    id: int
    count: int = Field(default=0, ge=0, alias="Count")
    sold: list[Path] = field(default_factory=list, init=False)


async def test_a_pydantic_dataclass_keeps_its_rules_and_its_fields_that_init_omits():
    rows = collection(Stock)
    assert (await rows.put({"id": 1, "Count": "2"})).count == 2
    await rows.update(1, lambda stock: stock.sold.append(Path("a")))
    for edit in ({"count": -5}, {"Count": -5}, lambda stock: setattr(stock, "count", -5)):
        error = await refusal(lambda edit=edit: rows.update(1, edit), "greater than or equal")
        assert error.field == "count"
    assert (rows[1].count, rows[1].sold) == (2, [Path("a")])


@pytest.mark.parametrize("kind", ["dataclass", "TypedDict", "Struct", "model"])
async def test_it_keeps_them_inside_any_schema(kind):
    rows = collection(define(kind, {"id": int, "value": list[Stock | int]}).cls)
    row = await rows.put({"id": 1, "value": [{"id": 1, "sold": ["a"]}, 2]})
    assert get(row, "value")[0].sold == [Path("a")]
    spoiled = [{"id": 1, "count": -5, "unknown": 1}]
    error = await refusal(lambda: rows.update(1, {"value": spoiled}), "greater than or equal")
    assert error.field == "value"


class Place(msgspec.Struct):
    x: int


class StoredModel(BaseModel):
    id: int
    text: pydantic.Base64Str
    numbers: pydantic.Json[list[int]]
    n: int


@pydantic.dataclasses.dataclass(config={"arbitrary_types_allowed": True})
class StoredDataclass:
    id: int
    text: pydantic.Base64Str
    numbers: pydantic.Json[list[int]]
    n: int
    place: Place


@pytest.mark.parametrize(
    ("schema", "fields"),
    [
        (StoredModel, {"text": "YWJjZA==", "numbers": "[1]"}),
        (StoredDataclass, {"text": "abcd", "numbers": [1], "place": {"x": 1}}),
    ],
)
async def test_encoded_fields_are_stored_as_the_first_release_read_them(db, schema, fields):
    stored = {"id": 1, "n": 0} | fields
    rows = await db.collection("rows", schema=schema)
    sql(db, "INSERT INTO rows (key, value) VALUES (1, ?)", json.dumps(stored))
    await db.refresh()
    assert (rows[1].text, rows[1].numbers) == ("abcd", [1])
    await rows.put(await rows.update(1, {"n": 1}))
    assert json.loads(sql(db, "SELECT value FROM rows")[0][0]) == stored | {"n": 1}


SECRET = "hun" + "ter2"  # in parts, as a traceback shows source


def quote(secret):
    if secret.get_secret_value().endswith("!"):
        raise ValueError(f"{secret.get_secret_value()!r} is too loud")
    return secret


class Login(BaseModel):
    id: int
    name: str
    password: Annotated[SecretStr, Field(max_length=10), AfterValidator(quote)]
    pin: pydantic.Secret[int] | None = None


class Logins(TypedDict):
    id: int
    logins: list[Login]


def shown(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        ({"name": MISSING}, "name: Field required"),
        ({"password": SECRET * 2}, "password: Value should have at most 10"),
        ({"password": SECRET + "!"}, "password: a validator refused it"),
        ({"password": [SECRET]}, "password: Input should be a valid string"),
        ({"pin": SECRET}, "pin: Input should be a valid integer"),
    ],
)
async def test_no_error_shows_a_secret(db, caplog, wrong, why):
    good = {"id": 1, "name": "a", "password": SECRET}
    bad = {name: value for name, value in (good | wrong).items() if value is not MISSING}
    rows = await db.collection("rows", schema=Login)
    rows.subscribe(lambda changes: None)
    await rows.put(good)
    sql(db, "INSERT INTO rows (key, value) VALUES (2, ?)", json.dumps(bad | {"id": 2}))
    await db.refresh()
    for attempt in (
        lambda: rows.put(bad),
        lambda: rows.update(1, wrong),
        lambda: rows.fetch(2),
        rows.query().fetch,
        lambda: collection(Logins).put({"id": 1, "logins": [bad]}),
    ):
        assert SECRET not in shown(await refusal(attempt, why))
    assert SECRET not in caplog.text


async def test_a_secret_shows_neither_as_a_key_nor_in_an_expression():
    rows = collection(Login, key="password")
    login = Login(id=1, name="a", password=SECRET)
    await rows.insert(login)
    assert rows[login.password] == login
    with pytest.raises(localsync.DuplicateKeyError) as taken:
        await rows.insert(login)
    with pytest.raises(TypeError) as misuse:
        bool((F.password == login.password) | F.password.is_in([login.password]))
    assert SECRET not in shown(taken.value) + shown(misuse.value)


def refuse_by_name(tokens):
    raise ValueError(f"{[token.get_secret_value() for token in tokens]} have expired")


@pytest.mark.parametrize(
    ("kind", "item"),
    [
        (dict[SecretStr, int], "no number"),
        (dict[SecretStr, Any], object()),
        (Annotated[dict[SecretStr, int], AfterValidator(refuse_by_name)], 1),
    ],
)
async def test_no_error_shows_a_secret_that_is_a_dicts_key(kind, item):
    rows = collection(model(kind))
    error = await refusal(lambda: rows.put({"id": 1, "value": {SECRET: item}}), "value")
    assert error.field == "value"
    assert SECRET not in shown(error)


async def test_a_handler_approves_an_update_of_such_types(db):
    row = pydantic.create_model("Row", id=int, path=Path, blob=pydantic.Base64Bytes)

    async def approve(proposal):
        await asyncio.sleep(0)

    rows = await db.collection("rows", schema=row, on_write=approve)
    await rows.put(row(id=1, path="a", blob=b"gIE="))
    await asyncio.gather(rows.update(1, {"path": Path("b")}), rows.update(1, {"blob": b"/w=="}))
    assert rows[1] == row(id=1, path="b", blob=b"/w==")


async def test_a_class_that_was_defined_again_is_told_from_another(db):
    first = db.collection("rows", schema=model(int))
    with pytest.raises(ValueError, match=r"Row was defined again.*close"):
        db.collection("rows", schema=model(int))
    with pytest.raises(ValueError, match=r"close the collection first$"):
        db.collection("rows", schema=Login)
    await first.close()
    await db.collection("rows", schema=model(int))
