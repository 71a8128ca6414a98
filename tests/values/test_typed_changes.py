"""What listeners hear of typed rows, whatever a schema's own code does."""

import json
from collections import deque
from pathlib import Path
from typing import Annotated

import pydantic
import pytest
from pydantic import BaseModel, PlainSerializer, PlainValidator, SecretStr

from localsync import MISSING, F, InvalidRowError
from tests.values.support import sql


async def store(db, row):
    """As a program with no schema would."""
    sql(db, "INSERT OR REPLACE INTO rows (key, value) VALUES (?, ?)", row["id"], json.dumps(row))
    await db.refresh()


async def test_a_serializer_that_raises_for_a_stored_row_closes_nothing(db, mode):
    class Queue(BaseModel):
        id: int
        items: Annotated[deque[int], PlainSerializer(lambda items: [items[0]])]

    rows = await db.collection("rows", schema=Queue, mode=mode)
    heard = []
    rows.subscribe(heard.extend)
    await store(db, {"id": 1, "items": []})
    with pytest.raises(InvalidRowError, match="items"):
        await rows.query().fetch()
    await rows.put(Queue(id=1, items=[5]))
    assert db.close_reason is None
    assert heard[-1].fields == {"id": 1, "items": [5]}


class Vector:
    """As an array, it has no plain answer to `==`."""

    def __init__(self, numbers):
        self.numbers = numbers

    def __eq__(self, other):
        raise ValueError("ambiguous")


async def test_a_field_that_cannot_be_compared_counts_as_changed(db):
    class Point(BaseModel, extra="allow"):
        id: int
        n: int
        vector: Annotated[Vector, PlainValidator(Vector)]

    rows = await db.collection("rows", schema=Point)
    await store(db, {"id": 1, "n": 0, "vector": [1], "note": "a"})
    heard = []
    rows.subscribe(heard.extend)
    await store(db, {"id": 1, "n": 1, "vector": [1]})
    [change] = heard
    assert change.fields.pop("vector").numbers == [1]
    assert change.fields == {"n": 1, "note": MISSING}


async def test_a_path_is_stored_though_the_models_serializer_needs_every_field(db):
    class File(BaseModel):
        id: int
        path: Path

        @pydantic.model_serializer(mode="wrap")
        def with_link(self, handler):
            fields = handler(self)
            return fields | {"link": f"/files/{fields['id']}"}

    rows = await db.collection("rows", schema=File)
    await rows.put(File(id=1, path="a"))
    assert rows.where(F.path == Path("a")).all() == [File(id=1, path="a")]


async def test_a_live_query_gives_the_same_fields_as_its_collection_and_uncovers_no_secret(
    db, mode
):
    class Login(BaseModel):
        id: int
        home: Path
        password: SecretStr

    rows = await db.collection("rows", schema=Login, mode=mode)
    of_rows, of_query = [], []
    rows.subscribe(of_rows.extend)
    async with rows.query().live() as live:
        live.subscribe(of_query.extend)
        await rows.put(Login(id=1, home="a", password="one"))
        await rows.update(1, {"password": "two"})
    expected = [
        {"id": 1, "home": Path("a"), "password": SecretStr("one")},
        {"password": SecretStr("two")},
    ]
    assert [change.fields for change in of_query] == expected
    assert [change.fields for change in of_rows] == expected
