"""Rows whose key field is not their stored key, by a plain tool's doing or a schema's."""

import json
from contextlib import AsyncExitStack
from dataclasses import dataclass
from uuid import UUID

import pydantic
import pytest

from localsync import F


def store(tool, name, rows):
    tool.sql.executemany(
        f"INSERT OR REPLACE INTO {name} VALUES (?, ?)",
        [(key, json.dumps(row)) for key, row in rows.items()],
    )


async def check_fresh_and_live(behind, cases, fill):
    """Each query gives rows with these names: kept live while `fill` stores them, and afresh."""
    async with AsyncExitStack() as stack:
        lives = [await stack.enter_async_context(query.live()) for query, _ in cases]
        fill()
        await behind.db.refresh()
        expected = [names for _, names in cases]
        assert [names_in(live.rows) for live in lives] == expected
    assert [names_in(await query.fetch()) for query, _ in cases] == expected


def names_in(rows):
    return "".join(row["name"] if isinstance(row, dict) else row.name for row in rows)


async def page_through(ordered):
    rows, last = [], None
    while len(rows) < 20 and (page := await ordered.after(last).limit(1).fetch()):
        rows += page
        [last] = page
    return names_in(rows)


@pytest.fixture(params=[[], [F.id, (F.tie, F.id), F.tie]], ids=["scanned", "indexed"])
def indexes(request):
    return request.param


async def test_queries_see_the_key_where_a_tool_left_another_value_or_none(behind, mode, indexes):
    rows = await behind.db.collection("rows", mode=mode, indexes=indexes)
    links = await behind.db.collection("links", mode=mode)
    await links.put_many({"id": n, "to": n} for n in (1, 2, 3, 9))
    linked = links.join(rows, on=F.links.to == F.rows.id)
    stored = {
        1: {"id": 9, "name": "a", "tie": 0},
        2: {"name": "b", "tie": 0},
        3: {"id": None, "name": "c", "tie": 0},
        4: {"id": "4", "name": "d", "tie": 0},
        5: {"id": 1, "name": "e", "tie": 0},
    }
    cases = [
        (rows.where(F.id == 1), "a"),
        (rows.where(F.id == 9), ""),
        (rows.where(F.id == "4"), ""),
        (rows.where(F.id.is_null()), ""),
        (rows.where(F.id.is_in([2, 3, 9])), "bc"),
        (rows.where(F.id > 3), "de"),
        (rows.where(F.id + 0 > 3), "de"),  # which no key or index serves
        (rows.where((F.id == 2) | (F.name == "e")), "be"),
        (rows.where((F.tie == 0) & (F.id <= 2)), "ab"),
        (rows.order_by(F.id.desc()).limit(2), "ed"),
        (rows.order_by(F.tie, F.id).limit(2), "ab"),
        (rows.order_by(F.tie).after({"id": 2, "tie": 0}).limit(2), "cd"),
        (linked.select(name=F.rows.name), "abc"),
        (linked.where(F.links.id >= 2).select(name=F.rows.name), "bc"),
    ]
    await check_fresh_and_live(behind, cases, lambda: store(behind.tool, "rows", stored))
    assert await rows.where(F.id <= 2).delete() == [stored[1], stored[2]]
    assert list(behind.tool.raw_table("rows")) == [3, 4, 5]


@dataclass
class ByUuid:
    id: UUID
    name: str
    tie: int = 0


class ByNumber(pydantic.BaseModel):
    id: int
    name: str
    tie: int = 0


# The keys in the order of what they become. As text, the numbers have another.
CONVERTED = {
    ByUuid: [UUID(int=n << 124) for n in (1, 9, 10, 15)],
    ByNumber: [1, 9, 10, 200],
}


@pytest.fixture(params=CONVERTED)
async def converted(request, behind, mode, indexes):
    """A typed collection, its keys as the schema gives them, and a function that stores them."""
    rows = await behind.db.collection("rows", mode=mode, schema=request.param, indexes=indexes)
    keys = CONVERTED[request.param]
    stored = {str(key): {"id": str(key), "name": "abcd"[n]} for n, key in enumerate(keys)}
    return rows, keys, lambda: store(behind.tool, "rows", stored)


async def test_queries_see_a_key_as_its_schema_converts_it(behind, mode, converted):
    rows, keys, fill = converted
    links = await behind.db.collection("links", mode=mode)
    await links.put_many({"id": n, "to": key} for n, key in enumerate(keys))
    linked = links.join(rows, on=F.links.to == F.rows.id)
    cases = [
        (rows.where(F.id == keys[1]), "b"),
        (rows.where(F.id == str(keys[1])), ""),
        (rows.where(F.id.is_in(keys[2:])), "cd"),
        (rows.where(F.id > keys[1]), "cd"),
        (rows.order_by(F.id).limit(3), "abc"),
        (rows.order_by(F.tie.desc(), F.id.desc()).limit(3), "dcb"),
        (rows.order_by(F.id).after({"id": keys[1]}).limit(1), "c"),
        (linked.where(F.links.id == 2).select(name=F.rows.name), "c"),
    ]
    await check_fresh_and_live(behind, cases, fill)


async def test_pages_give_each_row_with_a_converted_key_once(behind, converted):
    rows, keys, fill = converted
    fill()
    await behind.db.refresh()
    assert await page_through(rows.order_by(F.id)) == "abcd"
    assert await page_through(rows.order_by(F.tie, F.id.desc())) == "dcba"
    if isinstance(keys[0], UUID):  # ties go by the stored key, and these sort alike as text
        assert await page_through(rows.order_by(F.tie)) == "abcd"
        assert await page_through(rows.order_by(F.tie.desc())) == "dcba"
