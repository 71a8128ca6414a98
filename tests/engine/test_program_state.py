"""localsync leaves the program's garbage collector alone, and does not mind its task factory."""

import asyncio
import gc
import sys
import threading
from dataclasses import dataclass

import pytest

import localsync
from localsync import F

MANY = 3000


async def test_the_users_code_always_runs_with_the_collector_on(db):
    @dataclass
    class Row:
        id: int

        def __post_init__(self):
            enabled.add(gc.isenabled())

    def generate():
        for key in range(MANY):
            enabled.add(gc.isenabled())
            yield {"id": key}

    enabled = set()
    typed, plain = await db.collection("typed", schema=Row), await db.collection("plain")
    for rows in (typed, plain):
        rows.subscribe(lambda changes: enabled.add(gc.isenabled()))
        await rows.put_many(generate())
    async with plain.join(typed, on=F.plain.id == F.typed.id).live() as live:
        assert len(live.rows) == len(typed.all()) == len(plain.all()) == MANY
    assert enabled == {True}


async def test_the_collector_is_not_paused_under_another_thread(monkeypatch):
    rows, pauses, stop = localsync.memory_collection("rows"), [], threading.Event()
    monkeypatch.setattr(gc, "disable", lambda: pauses.append("paused"))
    rows.subscribe(len)
    (thread := threading.Thread(target=stop.wait)).start()
    try:
        await rows.put_many({"id": key} for key in range(MANY))
        assert len(rows.all()) == MANY
    finally:
        stop.set()
        thread.join()
    assert pauses == []


@pytest.mark.skipif(sys.version_info < (3, 12), reason="there are no eager tasks")
async def test_eager_tasks_change_nothing(mode):
    def eager(loop, coroutine, **options):  # uvloop would pass `eager_start` a second time
        return asyncio.Task(coroutine, loop=loop, **options | {"eager_start": True})

    async def handler(proposal):
        asked.append(proposal.changes[0].row)

    async def source(sync):
        sync.mark_ready()

    asked = []
    asyncio.get_running_loop().set_task_factory(eager)
    async with localsync.connect("app") as db:
        todos = db.collection("todos", mode=mode, on_write=handler)
        write = todos.update(1, {"n": 1}, default={})
        assert asked == []
        assert [await write] == asked == await todos.export() == [{"id": 1, "n": 1}]
        async with todos.live() as live:
            await todos.replace([{"id": 2}])
            assert live.rows == [{"id": 2}]
    assert (await localsync.memory_collection("rows", source=source)).status == "ready"
