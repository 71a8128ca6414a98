"""Reads and commits end on different threads, so older news can arrive after newer."""

import asyncio

import pytest

from localsync import DuplicateKeyError, F
from localsync._storage import scan
from tests.gates import answered, outcome, table


def add_one(row):
    row["n"] += 1


async def test_an_overtaken_read_does_not_bring_back_a_row_that_memory_let_go(behind):
    db, gates, tool = behind.db, behind.gates, behind.tool
    rows, other = await db.collection("rows", mode="on-demand"), await db.collection("other")
    tool.put("rows", {"id": 1, "n": 1})
    gates.hold("read")
    refreshing = asyncio.create_task(db.refresh())
    await (old := await gates.arrival("read")).run()
    await rows.update(1, add_one)
    gates.hold("commit")
    other.put({"id": 1})
    await gates.arrival("commit")
    write = rows.update(1, add_one)
    await old.report()
    gates.open()
    await refreshing
    assert table(await write) == tool.raw_table("rows") == table({"id": 1, "n": 3})


@pytest.mark.parametrize("newer_news", ["first", "last"])
async def test_news_for_a_closed_collection_is_not_its_successors(behind, newer_news):
    db, gates, tool = behind.db, behind.gates, behind.tool
    rows, other = await db.collection("rows"), await db.collection("other")
    tool.put("rows", {"id": 1, "n": 1})
    gates.hold("commit", "read")
    other.put({"id": 1})
    await (commit := await gates.arrival("commit")).run()
    await rows.close()
    tool.put("rows", {"id": 1, "n": 2})
    refreshing = asyncio.create_task(db.refresh())
    await (read := await gates.arrival("read")).run()
    loading = asyncio.create_task(db.collection("rows").preload())
    await gates.quiet()
    for step in (read, commit) if newer_news == "first" else (commit, read):
        await step.report()
    gates.open()
    await refreshing
    assert dict(await loading) == table({"id": 1, "n": 2})


@pytest.mark.parametrize("writes", ["clear", "insert and delete", "clear while loading"])
async def test_an_overtaken_commit_that_changed_nothing_erases_nothing(behind, writes):
    db, gates, tool = behind.db, behind.gates, behind.tool
    rows = await db.collection("rows")
    gates.hold("commit")
    if writes == "clear while loading":
        await rows.close()
        gates.hold("read")
        rows = db.collection("rows")
    last = rows.clear() if "clear" in writes else rows.insert({"id": 1}) and rows.delete(1)
    await (await gates.arrival("commit")).run()
    gates.let_pass("read", "commit")
    tool.put("rows", theirs := {"id": 1, "by": "them"})
    await db.refresh()
    await gates.find("commit").report()
    await last
    assert (rows.status, dict(rows)) == ("ready", table(theirs))
    assert isinstance(await outcome(rows.insert({"id": 1})), DuplicateKeyError)


async def test_an_overtaken_search_is_mended_by_the_newer_rows(behind):
    rows = await behind.db.collection("rows", mode="on-demand")
    await rows.put_many({"id": key, "n": 0} for key in range(1200))
    opening = asyncio.ensure_future((query := rows.where(F.n == 0).live()).__aenter__())
    gone = 0
    while not opening.done():
        gone += 1
        await rows.update(1200 - gone, add_one)
    assert [row["id"] for row in opening.result().rows] == list(range(1200 - gone))
    await query.__aexit__(None, None, None)


async def test_an_overtaken_fetch_does_not_bring_a_row_whose_change_was_left_unread(behind):
    db, gates, tool = behind.db, behind.gates, behind.tool
    rows = await db.collection("rows", mode="on-demand")
    tool.put("rows", {"id": 1, "n": 1})
    gates.hold("read")
    fetching = asyncio.create_task(rows.fetch(1))
    await (old := await gates.arrival("read")).run()
    gates.let_pass("read")
    tool.put("rows", {"id": 1, "n": 2})
    await db.refresh()
    gates.hold("commit")
    write = rows.update(1, add_one)
    await old.report()
    gates.open()
    assert (await fetching)["n"] >= 2
    assert table(await write) == tool.raw_table("rows") == table({"id": 1, "n": 3})


async def test_an_overtaken_read_for_a_handler_loses_no_update(behind):
    db, gates, tool = behind.db, behind.gates, behind.tool
    rows = await db.collection("rows", mode="on-demand")
    tool.put("rows", {"id": 1, "n": 1})
    await db.refresh()

    async def approve(proposal):
        pass

    gates.hold("read")
    write = db.transaction(lambda: rows.update(1, add_one), on_write=approve)
    await (old := await gates.arrival("read")).run()
    gates.let_pass("read")
    tool.put("rows", {"id": 1, "n": 2})
    await db.refresh()
    await old.report()
    await write
    assert tool.raw_table("rows") == table({"id": 1, "n": 3})


async def test_a_collection_that_loaded_during_a_commit_misses_nothing_that_it_brings(behind):
    db, gates, tool = behind.db, behind.gates, behind.tool
    first, late = await db.collection("first"), await db.collection("late")
    await late.close()
    gates.hold("commit")
    write = first.put({"id": 1})
    commit = await gates.arrival("commit")
    late, seen = await db.collection("late"), []
    first.subscribe(lambda changes: seen.append(dict(late)), committed=True)
    tool.put("late", {"id": 2})
    await commit.report()
    await write
    assert seen == [table({"id": 2})]


async def test_after_refresh_a_live_join_shows_a_reset_of_one_side_during_the_others(behind):
    db, tool = behind.db, behind.tool
    a, b = [await db.collection(name, mode="on-demand") for name in "ab"]

    def replace_elsewhere(store):
        tool.put(store, {"id": 1})
        tool.sql.execute("INSERT INTO _localsync_log (kind, store) VALUES (3, ?)", [store])

    async with a.join(b, on=F.a.id == F.b.id).live() as live:
        replace_elsewhere("a")
        behind.gates.hold("read")
        refreshing = asyncio.create_task(db.refresh())
        await (read := await behind.gates.arrival("read")).run()
        replace_elsewhere("b")  # which the first side's reload comes upon
        read.release()
        behind.gates.let_pass("read")
        await refreshing
        assert live.rows == [{"a": {"id": 1}, "b": {"id": 1}}]


@pytest.mark.parametrize("turns", range(8))
async def test_a_reader_of_the_log_hears_news_that_lands_as_it_begins_to_wait(behind, turns):
    """The command line's `watch` reads so."""
    db, gates = behind.db, behind.gates
    changes = db._backend.follow_log(scan.entries_after, None)
    gates.hold("commit")
    db.collection("rows").put({"id": 1})
    await (commit := await gates.arrival("commit")).run()
    gates.let_pass("commit")

    async def after(count, step):
        for _ in range(count):
            await asyncio.sleep(0)
        return step()

    async def listen():
        return await (await after(turns, changes.__anext__))

    listening = asyncio.create_task(listen())
    await after(3, commit.release)
    assert [entry.key for entry in await answered(listening, "the reader")] == [1]
    await changes.aclose()
