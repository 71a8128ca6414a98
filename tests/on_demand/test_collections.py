"""What an on-demand collection reads, holds and tells."""

import asyncio
import dataclasses
import decimal
import itertools
import sqlite3
import tracemalloc
from contextlib import closing
from datetime import timedelta

import pytest

import localsync
from localsync import F, NotReadyError
from localsync._storage.search import Search
from tests.gates import HeldHandler, outcome
from tests.on_demand.awkward import NOON

SIZE = 3000
INDEXES = [F.n, F.name, F.name.lower(), F.at, F.meta.rank, F.grid[0][1][0]]


def make_row(n):
    nested = {"meta": {"rank": n}, "grid": [[0, [n]]]}
    return {"id": n, "n": n, "name": f"Name{n:04}", "at": NOON + timedelta(n), **nested}


@pytest.fixture
async def rows(behind):
    collection = behind.db.collection("rows", mode="on-demand", indexes=INDEXES)
    await collection.put_many(map(make_row, range(SIZE)))
    return collection


def held(rows):
    """The keys in memory, which no public call can tell."""
    return rows._state.rows.cache.records.keys() | rows._state.rows.view.records.keys()


async def test_a_declared_index_is_used_for_each_form(rows):
    for query, name, keys in [
        (rows.where(F.n == 7), "n", [7]),
        (rows.where(F.n.is_in([7, 9])), "n", [7, 9]),
        (rows.where((F.n > 7) & (F.n <= 9.5)), "n", [8, 9]),
        (rows.where(F.name < "Name0002"), "name", [0, 1]),
        (rows.where(F.at >= NOON + timedelta(SIZE - 2)), "at", [SIZE - 2, SIZE - 1]),
        (rows.where(F.name.startswith("Name001")), "name", range(10, 20)),
        (rows.where(F.name.like("Name001%")), "name", range(10, 20)),
        (rows.where(F.name.lower() == "name0007"), "name_lower", [7]),
        (rows.where(F.meta.rank == 7), "meta_rank", [7]),
        (rows.where(F.grid[0][1][0] == 7), "grid_0_1_0", [7]),
        (rows.order_by(F.meta.rank.desc()).limit(2), "meta_rank", [SIZE - 1, SIZE - 2]),
        (rows.where(F.n > 7).order_by(F.n).limit(2), "n", [8, 9]),
        (rows.order_by(F.at).offset(1).limit(2), "at", [1, 2]),
    ]:
        plan = await query.explain()
        assert [row["id"] for row in await query.fetch()] == list(keys)
        assert plan.index.rpartition("_")[0] == f"_localsync_rows_{name}"
        assert f"USING INDEX {plan.index}" in plan.sqlite_plan and "SCAN" not in plan.sqlite_plan
        assert plan.examined <= len(keys) + 2 and "Name0" not in plan.sql


async def test_a_plain_connection_can_write_to_the_indexed_store(behind, rows):
    with closing(sqlite3.connect(behind.db.path)) as sql, sql:
        sql.execute("""INSERT INTO rows VALUES (-1, '{"id": -1, "n": 7}'), (-2, 'not JSON')""")
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert [row["id"] for row in await rows.where(F.n == 7).fetch()] == [-1, 7]


async def test_reads_with_no_await_point_to_fetch(rows):
    assert rows.status == "ready"
    for read in (len, list, lambda c: c[1], lambda c: c.all(), lambda c: c.index(F.n)):
        with pytest.raises(NotReadyError, match="fetch"):
            read(rows)


async def test_it_holds_only_what_live_queries_and_pending_writes_need(rows):
    assert await rows.agg(total=F.n.sum()).fetch() == [{"total": sum(range(SIZE))}]
    assert (await rows.fetch(5), len(await rows.export())) == (make_row(5), SIZE)
    assert held(rows) == set()
    async with rows.where(F.n < 3).live():
        await rows.update(100, {"seen": True})
        assert held(rows) == {0, 1, 2}
        async with rows.order_by(F.n.desc()).limit(5).live():
            assert len(held(rows)) < 50
    assert held(rows) == set()


async def test_a_live_window_refills_as_another_connection_empties_it(behind, rows):
    async with rows.order_by(F.n).limit(5).live() as live:
        for end in range(7, 200, 31):
            behind.tool.sql.execute("DELETE FROM rows WHERE key < ?", [end])
            await behind.db.refresh()
            assert live.rows == list(map(make_row, range(end, end + 5)))


@pytest.mark.parametrize("live", [False, True])
async def test_a_long_scan_shows_one_moment_and_a_live_one_misses_nothing(behind, rows, live):
    """Between its pages, one is moved from the last row to the first."""

    async def transfer():
        moved = 0
        while not reading.done():
            moved += 1
            first, last = {"n": moved}, {"n": SIZE - 1 - moved}
            await behind.db.transaction(
                lambda a=first, b=last: (rows.update(0, a), rows.update(SIZE - 1, b))
            )
        return moved

    async def read():
        if not live:
            return await query.fetch()
        return await opening.__aenter__()

    query = rows.agg(total=F.n.sum(), top=F.n.max())
    opening, reading = query.live(), asyncio.ensure_future(read())
    assert await transfer() > 1
    [result] = reading.result().rows if live else reading.result()
    assert result["total"] == sum(range(SIZE))
    if live:
        assert result["top"] == SIZE - 2
        await opening.__aexit__(None, None, None)


async def test_listeners_hear_changed_keys_without_the_rows_that_were_not_held(behind, rows):
    heard = []
    rows.subscribe(lambda changes: heard.extend((c.kind, c.key, c.previous) for c in changes))
    async with rows.where(F.n == 1).live():
        for key in (1, 2, -1):
            behind.tool.put("rows", {"id": key})
        behind.tool.sql.execute("DELETE FROM rows WHERE key = 3")
        await behind.db.refresh()
    expected = [("update", 1, make_row(1)), ("update", 2, None), ("insert", -1, None)]
    assert sorted(heard) == sorted([*expected, ("delete", 3, None)])


async def test_a_row_that_a_tool_replaced_and_deleted_is_heard_as_deleted(behind, rows):
    heard = []
    rows.subscribe(lambda changes: heard.extend((c.kind, c.key) for c in changes))
    behind.tool.sql.execute("""INSERT OR REPLACE INTO rows VALUES (3, '{"id": 3}')""")
    behind.tool.sql.execute("DELETE FROM rows WHERE key = 3")
    await behind.db.refresh()
    assert heard == [("delete", 3)]


async def test_a_live_query_gets_a_held_row_that_changed_back_as_it_paged(
    behind, rows, monkeypatch
):
    async def change_and_change_back():
        for n in (0, last):
            statement = "UPDATE rows SET value = json_set(value, '$.n', ?) WHERE key = ?"
            behind.tool.sql.execute(statement, [n, last])
        await behind.db.refresh()

    def read_page(search, *args):
        if next(pages) == 1:
            asyncio.run_coroutine_threadsafe(change_and_change_back(), loop).result()
        return real(search, *args)

    last, pages = SIZE - 1, itertools.count()
    loop, real = asyncio.get_running_loop(), Search.read
    async with rows.where(F.n == last).live():
        monkeypatch.setattr(Search, "read", read_page)
        async with rows.agg(total=F.n.sum()).live() as live:
            assert live.rows == [{"total": sum(range(SIZE))}]
    assert next(pages) > 2


@pytest.mark.parametrize("cause", ["own replace", "another's replace", "gap in the log"])
async def test_after_a_reset_listeners_hear_it_and_live_queries_load_again(behind, rows, cause):
    heard, new = [], {"id": 1, "n": -1}
    async with rows.where(F.n < 0).live() as live, localsync.connect("app") as other:
        rows.subscribe(lambda changes: heard.extend(change.kind for change in changes))
        if cause == "gap in the log":
            behind.tool.put("rows", new)
            await other.collection("rows").put_many({"id": SIZE + n} for n in range(11_000))
        else:
            await (rows if cause == "own replace" else other.collection("rows")).replace([new])
        await behind.db.refresh()
        assert (heard, live.rows) == (["reset"], [new])
        behind.gates.open()


async def test_a_narrow_filter_is_read_through_its_own_index_and_a_wide_one_in_order(rows):
    narrow, wide = (F.n > 2990) | (F.name == "Name0001"), F.n > 5
    for query, name, first in [
        (rows.where(narrow).order_by(F.at), "_name_", 1),
        (rows.where(F.n > 2990).order_by(F.at), "_n_", 2991),
        (rows.where(F.n > 2990), "_n_", 2991),
        (rows.where(wide).order_by(F.at), "_at_", 6),
    ]:
        assert await query.limit(1).fetch() == [make_row(first)]
        assert name in (await query.limit(1).explain()).sqlite_plan.rpartition("MULTI-INDEX OR")[2]


async def test_control_characters_elsewhere_in_a_row_do_not_defeat_an_index(rows):
    await rows.put_many(make_row(n) | {"text": "\x1b[31m"} for n in range(100))
    assert (await rows.where(F.n == 7).explain()).examined == 1


async def test_json_that_is_no_row_raises_as_it_does_in_memory(behind, rows):
    behind.tool.sql.execute("INSERT INTO rows VALUES (-1, '[1]')")
    with pytest.raises(localsync.InvalidRowError):
        await rows.where(F.id == -1).fetch()


async def test_a_one_shot_query_keeps_no_more_for_a_larger_store(rows):
    queries = {
        rows.agg(top=F.n.max()): [{"top": 4 * SIZE - 1}],
        rows.select(late=F.n >= 0).distinct(): [{"late": True}],
        rows.select(n=F.n).order_by(F.n).offset(1).limit(1): [{"n": 1}],
    }

    async def peak(query):
        tracemalloc.start()
        try:
            return await query.fetch(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = {query: (await peak(query))[1] for query in queries}
    await rows.put_many({"id": n, "n": n} for n in range(SIZE, 4 * SIZE))
    for query, expected in queries.items():
        found, large = await peak(query)
        assert found == expected and large < 1.3 * small[query]


async def test_a_write_that_leaves_a_row_not_in_memory_is_not_heard_as_a_delete(behind):
    c = await behind.db.collection("c", mode="on-demand", on_write=(handler := HeldHandler()))
    await c.replace([{"id": 1, "n": 0}])
    heard = []
    c.subscribe(lambda changes: heard.extend(change.kind for change in changes))
    write = c.update(1, {"n": 1})
    await behind.gates.quiet()
    await c.replace([{"id": 1, "n": 5}])
    handler.end(approve=False)
    await outcome(write)
    assert heard == ["update", "reset", "reset"]


async def test_news_after_closure_leaves_a_live_query_as_it_was(behind):
    db = behind.db
    c, other = await db.collection("c", mode="on-demand"), await db.collection("other")
    await c.put_many([*({"id": key, "done": 1} for key in range(9)), {"id": 99}])
    async with c.where(F.done.is_null()).live() as live:
        c.subscribe(len)
        behind.tool.put("c", {"id": 5})
        writes = [c.update(1, {"x": 1}), other.clear(), c.update(2, {"x": 1})]
        behind.gates.open()
        await asyncio.gather(db.close(), *writes)
        assert live.rows == [{"id": 99}]


async def test_a_limit_on_decimals_does_not_depend_on_the_decimal_context(db):
    await (floats := db.collection("c")).put_many({"id": n, "v": n + 0.5} for n in range(600))
    await floats.close()
    row = dataclasses.make_dataclass("Row", [("id", int), ("v", decimal.Decimal)])
    c = db.collection("c", mode="on-demand", indexes=[F.v], schema=row)
    with decimal.localcontext(traps=[decimal.FloatOperation]):
        assert [found.id for found in await c.order_by(F.v.desc()).limit(2).fetch()] == [599, 598]
