"""Rows of a megabyte are read a few at a time."""

import tracemalloc
from contextlib import contextmanager

import pytest

import localsync
from localsync import F

MEGABYTE = 2**20
COUNT = 48


def make_rows():
    return [{"id": n, "n": n // 3, "text": "x" * MEGABYTE} for n in range(COUNT)]


@contextmanager
def in_a_quarter_of_the_stores_size():
    tracemalloc.start()
    try:
        yield
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < COUNT * MEGABYTE / 4


@pytest.fixture
async def rows(db):
    collection = db.collection("rows", mode="on-demand")
    await collection.put_many(make_rows())
    return collection


async def test_a_scan_holds_few_of_them(rows):
    with in_a_quarter_of_the_stores_size():
        found = await rows.agg(total=F.text.length().sum()).fetch()
    assert found == [{"total": COUNT * MEGABYTE}]


@pytest.mark.parametrize("sign", [1, -1])
async def test_a_claim_in_an_order_that_sql_cannot_follow_holds_few_of_them(db, rows, sign):
    first = rows.order_by((F.n + F.id) * sign).limit(1).select(id=F.id)
    with in_a_quarter_of_the_stores_size():
        found = await db.transaction(first.all)
    assert found == [{"id": 0 if sign > 0 else COUNT - 1}]


async def test_an_ordered_read_stops_early_though_its_pages_are_short(db):
    rows = db.collection("rows", mode="on-demand", indexes=[F.n])
    await rows.put_many(make_rows()[:12])
    for order, keys in [([F.n.desc()], [11, 10, 9, 8]), ([F.n, F.id.desc()], [2, 1, 0, 5])]:
        query = rows.order_by(*order).limit(4)
        assert [row["id"] for row in await query.fetch()] == keys
        assert (await query.explain()).examined <= 2 * 4 + 1


async def test_a_transform_holds_few_of_them(rows):
    async def change(upgrade):
        with in_a_quarter_of_the_stores_size():
            await upgrade.transform("rows", lambda row: row.update(n=row["n"] + 1))

    async with localsync.connect("app", version=1, on_upgrade=change) as db:
        upgraded = await db.collection("rows", mode="on-demand").export()
    assert upgraded == [row | {"n": row["n"] + 1} for row in make_rows()]


async def test_replacing_them_with_small_rows_holds_few_of_them(rows):
    small = [{"id": n} for n in range(COUNT)]
    with in_a_quarter_of_the_stores_size():
        await rows.replace(small)
    assert await rows.export() == small
