"""Locks that are held for too long."""

import asyncio
import fcntl
import os

import pytest

import localsync
from e2e.connections.support import OPEN
from tests.connections.support import foreign_writer, seed, stored_keys

HOLD_THE_WRITE_LOCK = """
from localsync._backends.sqlite import handles

handles.store_batch = lambda *args: note("holding") or threading.Event().wait()
todos.insert({"id": "never"})
None
"""


async def test_a_plain_tools_lock_times_writes_out_and_leaves_reads_alone():
    async with localsync.connect("app", timeout=0.05) as db:
        todos = await db.collection("todos")
        with foreign_writer(db.path):
            for write in [todos.insert({"id": 1}), todos.insert({"id": 2})]:
                with pytest.raises(localsync.LockTimeoutError, match="outside localsync"):
                    await write
            assert list(todos) == []
            await db.refresh()
            async with localsync.connect("app") as other:
                assert await other.collection("todos").export() == []
        await todos.insert({"id": 3})
    assert stored_keys(db.path) == [3]


async def test_a_write_waits_for_a_lock_that_is_released_in_time(db):
    todos = await db.collection("todos")
    with foreign_writer(db.path) as sql:
        sql.execute("""INSERT INTO todos VALUES (1, '{"id": 1, "n": 5}')""")
        write = todos.update(1, lambda row: row.update(n=row["n"] + 1), default={"id": 1, "n": 0})
        await db.refresh()
        sql.commit()
    assert await write == {"id": 1, "n": 6}


async def test_a_timeout_names_the_holder_and_its_death_frees_the_lock(tabs):
    tab = await tabs.start(OPEN + HOLD_THE_WRITE_LOCK)
    await tab.until(bool)
    async with localsync.connect("app", timeout=0.05) as db:
        todos = await db.collection("todos")
        with pytest.raises(localsync.LockTimeoutError, match=f"process {tab.pid};"):
            await todos.insert({"id": 1})
        await tab.kill()
        await todos.insert({"id": 2})
    assert stored_keys(db.path) == [2]


async def test_a_writer_stopped_while_next_in_line_is_passed(db, folder):
    with (folder / ".locks" / "app" / "gate").open() as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        await db.collection("todos").insert({"id": 1})
    assert stored_keys(db.path) == [1]


async def test_a_process_stopped_while_joining_the_queue_times_each_request_out(folder):
    await seed()
    with (folder / ".locks" / "app" / "mutex").open() as mutex:
        fcntl.flock(mutex, fcntl.LOCK_EX)
        patient = asyncio.create_task(seed([{"id": 2}], timeout=None))
        await asyncio.sleep(0)
        with pytest.raises(localsync.LockTimeoutError, match=str(os.getpid())):
            await asyncio.wait_for(localsync.delete_database("app", timeout=0.05), 20)
    assert stored_keys(await patient) == [1, 2]
