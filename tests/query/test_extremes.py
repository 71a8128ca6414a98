"""No stored row and no expression makes a query or an index raise."""

from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

import pydantic
import pytest

import localsync
from localsync import F, InvalidRowError

MIB = 1024 * 1024
HUGE = 10**5000  # Python refuses to print it


@pytest.mark.parametrize(
    ("value", "expr", "length"),
    [
        ("ab", F.v * (8 * MIB), 16 * MIB),
        ("ab", F.v * (8 * MIB + 1), None),
        (b"ab", 10**12 * F.v, None),
        ("ab", F.v * HUGE, None),
        ("ab", F.v * -1, 0),
        ("ab", F.v * (5 * MIB) + F.v * (5 * MIB), None),
        ([1, 2], F.v * 3 + F.v, 8),
        ([{"a": [0] * 1000}], F.v * 100_000, None),
        ((Decimal("1" * 1000),), F.v * 100_000, None),
    ],
    ids=lambda _: "",
)
async def test_a_result_too_large_for_a_row_is_null(value, expr, length):
    rows = localsync.memory_collection("rows")
    await rows.put({"id": 1, "v": value})
    assert rows.select(n=expr.length()).all() == [{"n": length}]


async def test_a_product_too_large_for_a_row_is_null():
    rows = localsync.memory_collection("rows")
    await rows.put_many([{"id": 1, "v": 1 << (33 * MIB)}, {"id": 2, "v": HUGE}])
    assert rows.where((F.v * F.v).is_null()).select(id=F.id).all() == [{"id": 1}]


async def test_constants_of_any_size_work_with_indexes():
    rows = localsync.memory_collection("rows", indexes=[F.v + HUGE, F.m[HUGE]])
    await rows.put({"id": 1, "v": 1, "m": {"a": 1}})
    long_text = "x" * (17 * MIB)
    assert rows.where(F.v + HUGE > HUGE).count() == 1
    assert rows.where(F.m[HUGE].is_missing()).count() == 1
    assert rows.where(F.text.coalesce(long_text) > "x").count() == 1


async def test_of_equal_values_a_group_shows_one_that_a_row_still_has():
    rows = localsync.memory_collection("rows")
    async with rows.agg(v=F.v.min()).live() as live:
        await rows.put({"id": 1, "v": [HUGE, 1]})
        await rows.put({"id": 2, "v": [HUGE, 1.0]})
        await rows.delete(2)
        assert type(live.rows[0]["v"][1]) is int


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: {1: v}, lambda v: frozenset([v])]
)
async def test_the_deepest_expression_takes_the_deepest_rows(wrap):
    values = [0, 1]
    expr = F.v
    for _ in range(99):
        values = [wrap(value) for value in values]
        expr = expr.coalesce(F.other)
    rows = localsync.memory_collection("rows", indexes=[expr])
    query = rows.where(expr == F.v).group_by(v=expr).agg(most=F.v.max()).order_by(F.v.desc())
    async with query.live() as live:
        await rows.put_many({"id": n, "v": value} for n, value in enumerate(values))
        assert [row["most"] for row in live.rows] == values[::-1]
        await rows.delete(1)
        assert [row["most"] for row in live.rows] == values[:1]


@dataclass
class File:
    id: int
    path: Any
    root: Any = field(default_factory=PurePosixPath)

    def __post_init__(self):
        self.path = PurePosixPath(self.path)


class Unprintable(pydantic.BaseModel):
    id: int
    path: PurePosixPath

    @pydantic.field_serializer("path")
    def refuse(self, path):
        raise OSError("no")


async def store_paths(db):
    untyped = await db.collection("files")
    await untyped.put_many([{"id": 1, "path": "b"}, {"id": 2, "path": "a"}])
    await untyped.close()


async def test_queries_see_a_field_as_stored_where_the_schema_makes_it_unstorable(db):
    await store_paths(db)
    files = await db.collection("files", schema=File, indexes=[F.path, F.root])
    assert files.order_by(F.root, F.path).all() == [File(2, "a"), File(1, "b")]
    assert files.where(F.path == "a").select(root=F.root).all() == [{"root": None}]


async def test_a_serializer_that_raises_damages_its_row_and_no_index(db):
    await store_paths(db)
    files = await db.collection("files", schema=Unprintable, indexes=[F.path])
    assert files.index(F.path).range() == [2, 1]
    with pytest.raises(InvalidRowError, match="key 2"):
        files.where(F.path == "a").all()
