"""An `InvalidRowError` tells a program which store, key and field are at fault."""

import pickle
from dataclasses import dataclass, field
from enum import Enum
from typing import TypedDict

import msgspec
import pydantic
import pytest

import localsync
from localsync import F, InvalidRowError
from tests.values.support import sql


@dataclass
class Inner:
    n: int


@dataclass
class Data:
    id: int
    text: str
    parts: list[Inner] = field(default_factory=list)

    def __post_init__(self):
        if self.text == "never":
            raise ValueError("not that")


class Struct(msgspec.Struct, rename={"dotted": "text.long"}):
    id: int
    text: str = ""
    dotted: int = 0


class Typed(TypedDict):
    id: int
    text: str


class Model(pydantic.BaseModel):
    id: int
    text: str = pydantic.Field(alias="Text")
    parts: list[Inner] = []

    @pydantic.model_validator(mode="after")
    def refuse(self):
        if self.text == "never":
            raise ValueError("not that")
        if self.text == "crash":
            raise KeyError("parts")
        return self


class Number(Enum):
    ONE = 1


def blamed(error):
    """The attributes, which must survive a trip to another process."""
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.args, vars(copy)) == (type(error), error.args, vars(error))
    return error.store, error.key, error.field


def test_it_can_be_made_from_a_message_alone():
    error = InvalidRowError("message")
    assert (str(error), blamed(error)) == ("message", (None, None, None))


@pytest.mark.parametrize(
    ("schema", "row", "key", "name"),
    [
        (None, {"id": 1, "files": [{"a": object()}]}, 1, "files"),
        (None, {"id": 1, 5: 5}, 1, None),
        (None, {"text": ""}, None, "id"),
        (None, {"id": lambda: None}, None, "id"),
        (None, 5, None, None),
        (Data, {"id": 1, "text": 5}, 1, "text"),
        (Data, {"id": Number.ONE, "text": 5}, 1, "text"),
        (Data, Data(Number.ONE, 5), 1, "text"),
        (Data, {"id": 1}, 1, "text"),
        (Data, {"id": 1, "text": "", "other": 1}, 1, "other"),
        (Data, {"id": 1, "text": "", "parts": [{"n": "x"}]}, 1, "parts"),
        (Data, {"id": 1, "text": "", "parts": [{}]}, 1, "parts"),
        (Data, {"id": 1, "text": "never"}, 1, None),
        (Struct, {"id": 1, "text.long": "x"}, 1, "text.long"),
        (Typed, {"id": 1}, 1, "text"),
        (Model, {"id": 1, "Text": 5}, 1, "text"),
        (Model, {"id": 1}, 1, "text"),
        (Model, {"id": 1, "text": "", "parts": [{"n": "x"}]}, 1, "parts"),
        (Model, {"id": 1, "text": "never"}, 1, None),
        (Model, {"id": 1, "text": "crash"}, 1, None),
    ],
)
async def test_a_refused_write_says_where(schema, row, key, name):
    rows = localsync.memory_collection("rows", schema=schema)
    with pytest.raises(InvalidRowError) as refusal:
        rows.put(row)
    assert blamed(refusal.value) == ("rows", key, name)


async def test_a_compound_key_is_given_whole_or_not_at_all():
    seats = localsync.memory_collection("seats", key=("row", "number"))
    with pytest.raises(InvalidRowError) as refusal:
        seats.put({"row": "F"})
    assert blamed(refusal.value) == ("seats", None, "number")
    await seats.put({"row": "F", "number": 1})
    with pytest.raises(InvalidRowError) as refusal:
        await seats.update(("F", 1), {"number": 2})
    assert blamed(refusal.value) == ("seats", ("F", 1), "number")


@pytest.mark.parametrize("mode", ["eager", "on-demand"])
async def test_a_result_made_from_a_damaged_row_says_which(db, mode):
    rows = await db.collection("rows", schema=Data, mode=mode)
    others = await db.collection("others")
    await others.put({"id": 2})
    sql(db, """INSERT INTO rows (key, value) VALUES (2, '{"id":2,"text":5}')""")
    await db.refresh()
    reads = [
        lambda: rows.fetch(2),
        rows.query().fetch,
        rows.select(text=F.text).distinct().fetch,
        rows.agg(most=F.text.max()).fetch,
        others.join(rows, on=F.others.id == F.rows.id).fetch,
    ]
    for read in reads:
        with pytest.raises(InvalidRowError) as refusal:
            await read()
        assert blamed(refusal.value) == ("rows", 2, "text")
