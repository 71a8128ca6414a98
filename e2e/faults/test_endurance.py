"""Long runs. `--stress` gives them their full size, and `-rP` shows the figures."""

import asyncio
import gc
import weakref

import localsync
from e2e.connections.support import OPEN, STOP_WHEN_IDLE, is_stopped
from tests.connections.support import eventually, raw, resources

KEYS = 500

STALL_A_STREAM = """
import gc

listening = todos.changes()
stream = await listening.__aenter__()

def blocks():
    gc.collect()
    return sys.getallocatedblocks()
"""


async def test_a_stopped_follower_and_a_stalled_stream_make_nothing_grow(tabs, folder, request):
    writes = 200_000 if request.config.getoption("--stress") else 20_000
    writer, stalled, stopped = await tabs.start_many(3, OPEN + STALL_A_STREAM)
    stopped.run(STOP_WHEN_IDLE)
    await eventually(lambda: is_stopped(stopped))
    path, log, wal, blocks = folder / "app.sqlite3", [], [], []
    for start in range(0, writes, writes // 10):
        await writer.run(
            """
            for first in range(start, end, 100):
                for n in range(first, first + 100):
                    todos.put({"id": n % keys, "n": n, "text": f"{n:500}"})
                await db.flush()
            """,
            start=start,
            end=start + writes // 10,
            keys=KEYS,
        )
        log += raw(path, "SELECT count(*) FROM _localsync_log")[0]
        wal.append(path.with_name("app.sqlite3-wal").stat().st_size)
        measure = "await db.refresh(); blocks()"
        blocks.append(await asyncio.gather(writer.run(measure), stalled.run(measure)))
    growth = [last - early for early, last in zip(blocks[1], blocks[-1], strict=True)]
    print(f"{writes} writes: log {max(log)} rows, WAL {max(wal)} bytes, growth {growth} blocks")
    assert max(log) < 10_500
    assert max(wal) < 9 * 2**20
    assert max(growth) < 8000, "a block kept for each write would be twice this, or more"
    stopped.resume()
    final = {n % KEYS: n for n in range(writes - KEYS, writes)}
    for tab in (writer, stalled, stopped):
        heard = "await db.refresh(); [(c.key, c.row['n']) for c in await anext(stream)]"
        assert sorted(await tab.run(heard)) == sorted(final.items())


async def test_connecting_and_closing_leaks_nothing(folder, request):
    rounds = 1000 if request.config.getoption("--stress") else 50
    before, alive = resources(folder), weakref.WeakSet()
    for key in range(rounds):
        async with localsync.connect("app", durability="normal") as db:
            todos = await db.collection("todos")
            await todos.put({"id": key % 10})
            alive.update([db, todos, db._backend.handles])
        assert resources(folder) == before
    del db, todos
    await asyncio.sleep(0)
    gc.collect()
    assert len(alive) == 0
    assert asyncio.all_tasks() == {asyncio.current_task()}
