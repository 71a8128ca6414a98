"""Cancellation at each point where a call is suspended, in each way that it can arrive."""

import asyncio
import itertools
import types
from contextlib import suppress

import anyio
import pytest

import localsync
from tests.connections.support import contents, resources, seed, stored_keys

WAYS = ["once", "again and again", "by a cancel scope"]
OLD, NEW = (0, {"todos": [{"id": 1}]}), (1, {"todos": [{"id": 1, "n": 1}], "new": []})


@types.coroutine
def watched(awaitable, on_suspension):
    """Await, and call back with the number of each suspension just before it."""
    steps, error = awaitable.__await__(), None
    for number in itertools.count():
        try:
            waiting_on = steps.throw(error) if error else next(steps)
        except StopIteration as end:
            return end.value
        on_suspension(number)
        try:
            error = yield waiting_on
        except BaseException as thrown:
            error = thrown


async def cancel_at(point, way, awaitable):
    """Whether the awaitable got as far as that suspension."""
    reached = False

    async def run():
        def cancel(number):
            nonlocal reached
            if number == point or (reached and way == "again and again"):
                reached = True
                (scope if way == "by a cancel scope" else task).cancel()

        with anyio.CancelScope() as scope:
            await watched(awaitable, cancel)

    with suppress(asyncio.CancelledError):
        await (task := asyncio.create_task(run()))
    return reached


async def migrate(upgrade):
    await upgrade.transform("todos", {"n": 1})
    await upgrade.put_many("new", [])


async def cancel_connect_at(point, way, **options):
    opened = []

    async def connect():
        opened.append(await localsync.connect("app", durability="normal", **options))

    reached = await cancel_at(point, way, connect())
    for db in opened:
        await db.close()
    return reached


@pytest.mark.parametrize("way", WAYS)
async def test_a_cancelled_first_connect_leaves_nothing(folder, way):
    before = resources(folder)
    for point in itertools.count():
        reached = await cancel_connect_at(point, way)
        assert resources(folder) == before
        await localsync.delete_database("app", timeout=0)
        if not reached:
            break
    assert point > 8


@pytest.mark.parametrize("way", WAYS)
async def test_a_cancelled_upgrade_is_whole_or_absent(folder, way):
    before, outcomes = resources(folder), []
    for point in itertools.count():
        await seed(durability="normal")
        reached = await cancel_connect_at(point, way, version=1, on_upgrade=migrate)
        assert resources(folder) == before
        outcomes.append(await contents(timeout=0))
        if not reached:
            break
        if outcomes[-1] == NEW:
            await localsync.delete_database("app")
    assert all(outcome in (OLD, NEW) for outcome in outcomes)
    assert (outcomes[0], outcomes[-1]) == (OLD, NEW)


@pytest.mark.parametrize("way", WAYS)
async def test_a_cancelled_delete_is_whole_or_absent(folder, way):
    before, outcomes = resources(folder), []
    for point in itertools.count():
        db = await localsync.connect("app", durability="normal")
        await db.collection("todos").put({"id": 1})
        reached = await cancel_at(point, way, localsync.delete_database("app"))
        await db.close()
        assert resources(folder) == before
        outcomes.append(await contents(timeout=0) if db.path.stat().st_size else None)
        if not reached:
            break
    assert all(outcome in (OLD, None) for outcome in outcomes)
    assert (outcomes[0], outcomes[-1]) == (OLD, None)


@pytest.mark.parametrize("way", WAYS)
async def test_a_cancelled_await_cancels_neither_a_write_nor_a_close(folder, way):
    async def use(db, key):
        await db.collection("todos").insert({"id": key})
        await db.refresh()
        await db.close()

    before = resources(folder)
    for point in itertools.count():
        db = await localsync.connect("app", durability="normal")
        reached = await cancel_at(point, way, use(db, point))
        await (db.wait_closed() if db.close_reason else db.close())
        assert stored_keys(db.path) == list(range(point + 1))
        assert resources(folder) == before
        if not reached:
            break
    assert point > 2


async def test_a_loop_that_ends_at_any_point_of_a_connections_life_leaves_nothing(folder):
    """`asyncio.run` cancels every task at once, the connection's own among them."""

    async def life():
        async with localsync.connect("app", durability="normal") as db:
            await db.collection("todos").put({"id": 1})

    async def main(point):
        def end(number):
            if number == point:
                for task in asyncio.all_tasks():
                    task.cancel()

        await watched(life(), end)
        return "finished"

    def run(point):
        with suppress(asyncio.CancelledError):
            return asyncio.run(main(point))

    await seed()
    before = resources(folder)
    for point in itertools.count():
        finished = await asyncio.to_thread(run, point)
        assert resources(folder) == before, point
        if finished:
            break
    assert point > 8
