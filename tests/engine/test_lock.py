"""The write lock does not wait for an event loop, and long reruns let other writers in."""

import asyncio
import threading
from contextlib import closing
from dataclasses import dataclass

import pytest

import localsync
from localsync import F
from localsync._backends.sqlite import committer, handles
from localsync._state.threads import EventLock
from tests import seams
from tests.gates import PATIENCE, PlainTool, answered, gated, outcome, table


def add_one(row):
    row["n"] += 1


async def test_the_lock_is_given_up_while_the_loop_does_not_come_for_it():
    patience = handles.FIRST_PATIENCE
    assert patience == 0.1
    async with localsync.connect("app", timeout=5) as other:
        theirs = await other.collection("todos")
        await theirs.put({"id": 1, "n": 0})
        async with gated() as (db, gates, tool):
            gates.patch.setattr(handles, "FIRST_PATIENCE", patience)
            await db.collection("other")  # each commit sets the patience anew
            todos = await db.collection("todos", mode="on-demand")
            gates.hold("commit")
            write = todos.update(1, add_one)
            stale = await gates.arrival("commit")
            await stale.run()  # and the loop is not told, as if it were blocked
            gates.let_pass("commit")
            assert await outcome(theirs.update(1, add_one)) == {"id": 1, "n": 1}
            await stale.report()
            assert (
                table(await answered(write)) == tool.raw_table("todos") == table({"id": 1, "n": 2})
            )


async def test_a_loop_that_is_always_late_is_given_twice_as_long_each_time(behind, monkeypatch):
    """This loop takes 0.7 s to come, and each time that the lock is free a tool writes."""
    gates, tool, waits = behind.gates, behind.tool, []
    todos = await behind.db.collection("todos")
    gates.patch.setattr(handles, "FIRST_PATIENCE", 0.1)
    monkeypatch.setattr(handles.Reruns, "begin_within", lambda _, s: waits.append(s) or s > 0.7)
    await todos.put({"id": 1, "n": 0})
    for start in (10, 20):  # the second time it begins afresh
        gates.hold("commit")
        tool.put("todos", {"id": 1, "n": start})
        write = todos.update(1, add_one)
        for late in range(1, 4):
            await (stale := await gates.arrival("commit")).run()
            tool.put("todos", {"id": 1, "n": start + late})
            await stale.report()
        gates.let_pass("commit")
        await gates.find("commit").report()
        assert await answered(write) == {"id": 1, "n": start + 4}
    assert waits == [0.1, 0.2, 0.4, 0.8] * 2


async def test_long_reruns_commit_in_parts_with_the_lock_free_between(behind, mode):
    gates, tool = behind.gates, behind.tool
    todos = await behind.db.collection("todos", mode=mode)
    await todos.put({"id": 1, "n": 0})
    gates.patch.setattr(committer, "RERUN_SECONDS", -1)  # so that each rerun is a long one
    tool.sql.execute("PRAGMA busy_timeout = 0")
    tool.put("todos", {"id": 1, "n": 100})
    gates.hold("commit")
    writes, turns = [todos.update(1, add_one) for _ in range(5)], []
    for write in writes:
        while not write.done():
            await (await gates.arrival("commit")).report()
        turns.append([write.done() for write in writes].count(True))
        tool.put("todos", {"id": 1, "n": tool.raw_table("todos")[1]["n"] + 100})
    assert turns == [1, 2, 3, 4, 5]
    assert [row["n"] for row in await asyncio.gather(*writes)] == [101, 202, 303, 404, 505]


async def test_the_lock_is_given_up_while_a_reading_thread_keeps_the_loop_waiting(
    behind, no_blocking_calls
):
    @dataclass
    class Slow:
        id: int

        def __post_init__(self):
            if threading.current_thread() is not threading.main_thread():
                is_reading.set()
                with closing(PlainTool(behind.db.path)) as tool:
                    tool.put("todos", {"id": 1, "n": 20})  # which needs the lock

    def begin_event(real, lock):
        if is_reading.is_set():
            loop_waits.set()
        real(lock)

    def run_out_once_the_loop_waits(real, reruns, seconds):
        if loop_waits.is_set():
            return real(reruns, seconds)
        loop_waits.wait(PATIENCE)
        return real(reruns, 0)

    no_blocking_calls.deactivate()
    is_reading, loop_waits = threading.Event(), threading.Event()
    todos = await behind.db.collection("todos")
    slow = await behind.db.collection("slow", schema=Slow)
    await asyncio.gather(todos.put({"id": 1, "n": 0}), slow.put({"id": 1}))
    behind.tool.put("todos", {"id": 1, "n": 10})
    behind.gates.hold("commit")
    with pytest.MonkeyPatch.context() as patch:
        seams.wrap(patch, EventLock.begin_event, begin_event)
        seams.wrap(patch, handles.Reruns.begin_within, run_out_once_the_loop_waits)
        write = todos.update(1, add_one)
        await (await behind.gates.arrival("commit")).run()
        reading = asyncio.create_task(asyncio.to_thread(slow.where(F.id > 0).count))
        await asyncio.to_thread(is_reading.wait, PATIENCE)
        behind.gates.open()
        assert await answered(write) == {"id": 1, "n": 21}
    assert await reading == 1
