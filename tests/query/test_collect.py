"""The aggregate that gathers a group's values, or its rows, into a list."""

import asyncio
import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from uuid import UUID

import pytest
from pydantic import BaseModel, SecretStr

import localsync
from localsync import F
from tests.query.test_cost import counting


@dataclass
class Book:
    id: int
    shelf: str
    title: str | None = None


BOOKS = [Book(3, "a", "C"), Book(1, "a", "A"), Book(2, "a"), Book(4, "b"), Book(5, "c", "A")]


@pytest.fixture
async def books(db, mode):
    books = await db.collection("books", schema=Book, mode=mode)
    await books.put_many(BOOKS)
    return books


def titles_of(books):
    return books.group_by(shelf=F.shelf).agg(titles=F.title.collect())


async def test_values_come_in_key_order_without_nulls(books):
    expected = {"a": ["A", "C"], "b": [], "c": ["A"]}
    for query in (books, books.order_by(F.title.desc())):
        assert {row["shelf"]: row["titles"] for row in await titles_of(query).fetch()} == expected
    assert await books.where(F.id > 9).agg(all=F.collect()).fetch() == [{"all": []}]


async def test_rows_are_private_copies_in_their_class(books):
    async with books.where(F.shelf == "a").agg(all=F.collect(), ids=F.id.collect()).live() as live:
        [row] = live.rows
        row["all"][0].title = "changed"
        row["ids"].clear()
        assert live.rows == [{"all": [BOOKS[1], BOOKS[2], BOOKS[0]], "ids": [1, 2, 3]}]


async def test_it_gathers_the_rows_of_a_join_or_a_select(db, books):
    shelves = await db.collection("shelves")
    await shelves.put_many([{"id": "c"}, {"id": "d"}])
    joined = shelves.join(books, on=F.shelves.id == F.books.shelf, how="left")
    pairs = [{"shelves": {"id": "c"}, "books": BOOKS[4]}, {"shelves": {"id": "d"}, "books": None}]
    totals = joined.agg(pairs=F.collect(), books=F.books.collect())
    assert await totals.fetch() == [{"pairs": pairs, "books": [BOOKS[4]]}]
    selected = books.where(F.id > 3).select(t=F.title).agg(all=F.collect())
    assert await selected.fetch() == [{"all": [{"t": None}, {"t": "A"}]}]


async def test_later_steps_take_the_list(books):
    async def shelves(query):
        return [row["shelf"] for row in await query.fetch()]

    titles = titles_of(books)
    assert await shelves(titles.where(F.titles.length() == 2)) == ["a"]
    assert await shelves(titles.where(F.titles.contains("A"))) == ["a", "c"]
    assert await shelves(titles.order_by(F.titles)) == ["b", "c", "a"]
    firsts = books.group_by(id=F.id).agg(titles=F.title.collect())
    lists = await firsts.order_by(F.id).select(titles=F.titles).distinct().fetch()
    assert [row["titles"] for row in lists] == [["A"], [], ["C"]]
    alike = titles.join(firsts, on=F.books.titles == F.one.titles, name="one")
    assert [row["id"] for row in await alike.select(id=F.one.id).fetch()] == [2, 4, 1, 5]


async def test_without_a_call_it_is_a_field():
    rows = localsync.memory_collection("rows")
    await rows.put({"id": 1, "collect": 7})
    assert rows.where(F.collect == 7).agg(all=F.collect.collect()).all() == [{"all": [7]}]
    with pytest.raises(TypeError, match="aggregate"):
        rows.select(all=F.collect())


async def test_a_live_list_follows_any_changes_to_keys_of_mixed_kinds(db, mode):
    keys = [*range(-3, 9), "1", "a", "b", UUID(int=1), UUID(int=2)]  # in their order
    rows, model, pick = await db.collection("rows", mode=mode), {}, random.Random(1)
    by_key = rows.group_by(g=F.g).agg(all=F.v.collect())
    by_pair = rows.join(rows, on=F.rows.id == F.twin.id, name="twin").agg(all=F.twin.v.collect())
    by_group = rows.group_by(id=F.id).agg(v=F.v.max()).agg(all=F.v.collect())

    def change(changes):
        for key, row in changes.items():
            if row["g"] is None:
                rows.delete(key, missing_ok=True)
            else:
                rows.put(row)

    async with by_key.live() as groups, by_pair.live() as pairs, by_group.live() as totals:
        for _ in range(40):
            changes = {
                key: {"id": key, "g": pick.choice([0, 1, None]), "v": pick.choice([None, 0, 1, ""])}
                for key in pick.sample(keys, pick.randint(1, 6))
            }
            await db.transaction(lambda changes=changes: change(changes))
            model |= changes
            present = [model[key] for key in keys if key in model and model[key]["g"] is not None]
            kept = [row for row in present if row["v"] is not None]
            assert pairs.rows == totals.rows == [{"all": [row["v"] for row in kept]}]
            assert groups.rows == [
                {"g": g, "all": [row["v"] for row in kept if row["g"] == g]}
                for g in sorted({row["g"] for row in present})
            ]


async def test_rows_may_arrive_in_slices_and_in_any_order(db, mode):
    rows = await db.collection("rows", mode=mode)
    await rows.put_many({"id": f"{n * 7919 % 3000:04}"} for n in range(3000))
    assert await rows.agg(all=F.id.collect()).fetch() == [{"all": [f"{n:04}" for n in range(3000)]}]


async def test_a_listener_hears_the_rows_with_their_secrets_covered():
    class User(BaseModel):
        id: int
        token: SecretStr

    users, heard = localsync.memory_collection("users", schema=User), []
    async with users.agg(all=F.collect()).live() as live:
        live.subscribe(heard.extend)
        await users.put({"id": 1, "token": "hush"})
    [change] = heard
    assert (change.previous, change.row) == ({"all": []}, {"all": [User(id=1, token="hush")]})
    assert change.fields == {"all": [{"id": 1, "token": SecretStr("hush")}]}


async def test_a_group_with_a_damaged_row_raises(db, books):
    def damage():
        with closing(sqlite3.connect(db.path)) as tool, tool:
            tool.execute(
                """UPDATE books SET value = '{"id":4,"shelf":"b","title":7}' WHERE key=4"""
            )

    await asyncio.to_thread(damage)
    await db.refresh()
    shelves = books.group_by(shelf=F.shelf).agg(all=F.collect())
    assert await shelves.where(F.shelf == "c").fetch() == [{"shelf": "c", "all": [BOOKS[4]]}]
    for query in (shelves, titles_of(books)):
        with pytest.raises(localsync.InvalidRowError) as caught:
            await query.fetch()
        assert caught.value.key == 4


async def test_a_change_costs_by_its_own_group():
    async def cost(size):
        rows = localsync.memory_collection("rows")
        await rows.put_many({"id": n, "g": n // 10, "v": 0} for n in range(size))
        async with rows.group_by(g=F.g).agg(all=F.v.collect()).live():
            with counting() as lines:
                await rows.update(5, {"v": 1})
        return lines[0]

    assert await cost(3000) < 1.2 * await cost(30)
