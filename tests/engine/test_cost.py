"""Cost follows the change. Work is counted in calls and in bytes, never in time."""

import asyncio
import cProfile
import gc
import threading
import tracemalloc
from types import SimpleNamespace

import pytest

import localsync
from localsync import F
from localsync._storage.search import Search
from tests.gates import HeldHandler, Rejected, answered, outcome, table


async def approve(proposal):
    await asyncio.sleep(0)


async def refuse(proposal):
    await asyncio.sleep(0)
    raise Rejected


def rows(n):
    return [{"id": key, "n": 0} for key in range(n)]


# Each of these sets up, and gives a function that makes one of `n` writes.


async def rejected(db, n):
    return (await db.collection("c", on_write=refuse)).put


async def rejected_overwrites_of_one_row(db, n):
    c = await db.collection("c", on_write=refuse)
    return lambda row: c.put({"id": "one", "n": row["id"]})


async def through_a_source(db, n):
    async def source(sync):
        sync.mark_ready()

    return (await localsync.memory_collection("c", source=source, on_write=approve)).put


async def handlers_that_write(db, n, on_write=None):
    audit = await db.collection("audit", on_write=on_write)
    return (await db.collection("c", on_write=lambda p: audit.put(p.changes[0].row))).put


async def handlers_that_write_through_a_handler(db, n):
    return await handlers_that_write(db, n, approve)


async def changing_nothing(db, n):
    c = await db.collection("c", on_write=approve)
    await c.replace(rows(n))
    return c.put


async def updates_on_demand(db, n):
    c = await db.collection("c", mode="on-demand", on_write=approve)
    await c.replace(rows(n))
    return lambda row: c.update(row["id"], {"n": 1})


async def rejected_transactions_that_all_read_one_row(db, n):
    c = await db.collection("c")
    return lambda row: db.transaction(lambda: c.put(row | c.get("rate", {})), on_write=refuse)


@pytest.mark.parametrize(
    "case",
    [
        rejected,
        rejected_overwrites_of_one_row,
        through_a_source,
        handlers_that_write,
        handlers_that_write_through_a_handler,
        changing_nothing,
        updates_on_demand,
        rejected_transactions_that_all_read_one_row,
    ],
)
async def test_a_write_costs_no_more_for_others_being_pending(no_blocking_calls, case):
    async def calls_for_each_of(n):
        async with localsync.connect(f"app{n}", durability="normal") as db:
            write = await case(db, n)
            with cProfile.Profile() as profile:
                await asyncio.gather(*map(write, rows(n)), return_exceptions=True)
        return sum(entry.callcount for entry in profile.getstats()) / n

    no_blocking_calls.deactivate()  # its own calls would hide ours
    assert await calls_for_each_of(400) < 1.5 * await calls_for_each_of(40)


async def test_only_the_writes_built_on_a_rejected_one_run_again(db):
    def edit(name, key):
        return c.update(key, lambda row: runs.append(name) or row.update(n=row["n"] + 1))

    c, runs = await db.collection("c"), []
    await c.put_many(rows(2))
    first = db.transaction(lambda: c.update(0, {"n": 10}), on_write=(handler := HeldHandler()))
    later = db.transaction(lambda: c.put({"id": 2}), on_write=(other := HeldHandler()))
    writes = [edit("apart", 1), edit("built on it", 0), edit("built on that", 0), edit("apart", 1)]
    runs.clear()
    handler.end(approve=False)
    await outcome(first)
    assert (runs, c[0]["n"], c[1]["n"]) == (["built on it", "built on that"], 2, 2)
    other.end()
    await asyncio.gather(later, *writes)
    assert len(runs) == 2


@pytest.mark.parametrize("audience", ["no one", "a live query", "a listener"])
async def test_on_demand_only_the_changed_rows_that_someone_wants_are_read(behind, audience):
    c, heard = await behind.db.collection("c", mode="on-demand"), []
    await c.put_many({"id": key, "user": key} for key in range(3))
    async with c.where(F.user < 2).live() as live:
        if audience == "no one":
            await c.close()
            c = await behind.db.collection("c", mode="on-demand")
        elif audience == "a listener":
            c.subscribe(lambda changes: heard.extend(change.key for change in changes))
        for key in range(1, 101):
            behind.tool.put("c", {"id": key, "user": 0 if key == 50 else 7, "text": "x" * 100_000})
        tracemalloc.start()
        try:
            await behind.db.refresh()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        if audience == "a listener":
            assert sorted(heard) == list(range(1, 101))
        else:
            assert peak < 1_000_000
        if audience != "no one":
            assert [row["id"] for row in live.rows] == [0, 50]
    assert (await c.update(1, {"text": ""})) == {"id": 1, "user": 7, "text": ""}


async def test_a_large_commit_leaves_the_other_stores_alone(behind):
    quiet, heard = await behind.db.collection("quiet", mode="on-demand"), []
    quiet.subscribe(lambda changes: heard.extend((change.kind, change.key) for change in changes))
    behind.tool.put("quiet", {"id": 1})
    async with localsync.connect("app", durability="normal") as other:
        await other.collection("feed").put_many(rows(20_000))
        await behind.db.refresh()
        behind.gates.open()
    assert heard == [("insert", 1)]


@pytest.fixture
def held_searches(monkeypatch):
    """Once `held_searches.hold(store)` is called, that store's searches wait on their threads."""
    held, released, read = set(), threading.Event(), Search.read

    def waiting_read(search, *args):
        if search._codec.store in held:
            released.wait()
        return read(search, *args)

    monkeypatch.setattr(Search, "read", waiting_read)
    yield SimpleNamespace(hold=held.add, release=released.set)
    released.set()


@pytest.mark.parametrize("by", ["key", "query"])
async def test_a_write_does_not_wait_for_the_searches_of_other_stores(db, held_searches, by):
    names = [f"large{n}" for n in range(5)]
    small, *others = [
        await db.collection(name, mode="on-demand", on_write=approve) for name in ["small", *names]
    ]
    await asyncio.gather(*(each.replace(rows(1)) for each in [small, *others]))
    for name in names:
        held_searches.hold(name)
    slow = [asyncio.ensure_future(each.query().fetch()) for each in others]
    slow += [each.query().update({"n": 1}) for each in others]
    try:
        edit = {"n": 1}
        await answered(small.update(0, edit) if by == "key" else small.query().update(edit))
        assert not any(each.done() for each in slow)
    finally:
        held_searches.release()
        await answered(asyncio.gather(*slow))


async def test_the_searches_of_many_stores_share_a_few_threads(db):
    stores = [db.collection(f"store{n}", mode="on-demand", on_write=approve) for n in range(50)]
    await asyncio.gather(*(each.replace(rows(1)) for each in stores))
    threads = threading.active_count()
    changed = await asyncio.gather(*(each.query().update({"n": 1}) for each in stores))
    assert list(map(len, changed)) == [1] * 50
    assert threading.active_count() - threads <= 16


async def test_a_write_does_not_wait_for_queries_on_another_store(db, held_searches):
    large = await db.collection("large", mode="on-demand")
    small = await db.collection("small", mode="on-demand", on_write=approve)
    await small.replace(rows(1))
    async with large.live() as live:
        held_searches.hold("large")
        scans = [asyncio.create_task(large.query().fetch()) for _ in range(8)]
        replacing = asyncio.ensure_future(large.replace(rows(2)))
        try:
            write = asyncio.ensure_future(small.update(0, {"n": 1}))
            done, _ = await asyncio.wait([write], timeout=5)
            assert done and not replacing.done()
        finally:
            held_searches.release()
        await answered(asyncio.gather(replacing, *scans))
        assert table(*live.rows) == table(*rows(2))


async def test_the_rows_that_came_with_a_commit_are_not_kept_for_its_sake(behind):
    todos = await behind.db.collection("todos")
    tracemalloc.start()
    try:
        for key in range(50):
            behind.tool.put("todos", {"id": key, "text": "x" * 100_000})
        await todos.put({"id": "ours"})
        behind.tool.sql.execute("DELETE FROM todos")
        await behind.db.refresh()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_000_000 and len(todos) == 0
