"""Reads that are under way at closure, and what is tried after it."""

import asyncio

import pytest

from e2e.closure.closers import REASONS
from localsync import NotReadyError
from tests.connections.support import seed
from tests.gates import Witness, answered, gated, is_closure, outcome, raised, table

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.parametrize("reason", REASONS)]

OLD, NEW, MINE = {"id": 1}, {"id": 2}, {"id": 3}


async def hold_after_sqlite(gates, kind):
    gates.hold(kind)
    await (await gates.arrival(kind)).run()
    gates.let_pass(kind)


async def test_a_first_load_that_ends_late_publishes_nothing(closer, reason):
    await seed([OLD])
    async with gated() as (db, gates, tool):
        todos = db.collection("todos")
        witness, loading = Witness(todos, {}), asyncio.create_task(outcome(todos.preload()))
        await hold_after_sqlite(gates, "read")
        await closer.close(db)
        gates.open()
        await closer.finish(db, tool, todos=table(OLD))
        assert is_closure(await answered(loading), reason)
        assert (witness.shown, witness.committed, witness.statuses) == (
            [],
            [],
            ["loading", "error"],
        )
        assert isinstance(raised(len, todos), NotReadyError)


@pytest.mark.parametrize("read", ["catch-up", "reload"])
async def test_news_that_arrives_late_publishes_nothing(closer, reason, read):
    await seed([OLD])
    async with gated() as (db, gates, tool):
        todos = await db.collection("todos")
        gates.hold("catch-up")
        await gates.quiet()
        tool.put("todos", NEW)
        if read == "reload":  # as the log's own trimming would
            tool.sql.execute("DELETE FROM _localsync_log WHERE key IS NOT 2")
        witness, refreshing = Witness(todos, table(OLD)), asyncio.create_task(outcome(db.refresh()))
        await hold_after_sqlite(gates, "read")
        await closer.close(db)
        gates.open()
        await closer.finish(db, tool, todos=table(OLD, NEW))
        assert is_closure(await answered(refreshing), reason)
        assert (witness.shown, witness.committed, witness.statuses) == ([], [], ["error"])
        assert dict(todos) == table(OLD)


async def test_an_insert_that_overlaps_a_first_load_publishes_only_itself(closer, reason):
    await seed([OLD])
    async with gated() as (db, gates, tool):
        gates.hold("commit")
        todos = db.collection("todos")
        witness, write = Witness(todos, {}), todos.insert(MINE)
        await hold_after_sqlite(gates, "read")
        await hold_after_sqlite(gates, "commit")
        await closer.close(db)
        gates.open()
        assert await answered(write) == MINE
        await closer.finish(db, tool, todos=table(OLD, MINE))
        assert witness.shown == witness.committed == [table(MINE)]
        assert witness.statuses == ["loading", "error"]


async def test_a_status_listener_can_neither_write_nor_start_a_collection(closer, reason):
    await seed([OLD])
    async with gated() as (db, _, tool):
        todos, idle, refusals = await db.collection("todos"), db.collection("idle"), []

        def try_everything(status):
            for rows in (todos, idle, db.collection("late")):
                refusals.append(raised(rows.put, MINE))
            refusals.append(raised(db.transaction, int))

        todos.on_status(try_everything)
        await closer.close(db)
        await closer.finish(db, tool, todos=table(OLD))
        for rows in (idle, db.collection("late"), db.collection("later")):
            assert rows.status == "error"
            refusals.append(await answered(outcome(rows.preload())))
            await rows.close()
            assert rows.status == "error"
        assert [is_closure(error, reason) for error in refusals] == [True] * 7
