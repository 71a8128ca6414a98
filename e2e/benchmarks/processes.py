"""Several processes on one database: contention, fairness and delivery."""

import asyncio
import json
import os
import statistics
import time

import localsync
from e2e.benchmarks.measure import (
    Figure,
    alone,
    beside,
    check,
    meet,
    open_aiosqlite,
    open_diskcache,
    open_sqlite,
    row,
    scratch,
    spans,
    timed,
    together,
)
from e2e.benchmarks.turns import both_at_once, in_blocks

SECONDS = 2
DELIVERIES = 500
now = time.monotonic  # one clock for all processes


def add_one(counter):
    counter["score"] += 1


async def our_increments(folder):
    async with localsync.connect("bench", directory=folder) as db:
        todos, made = await db.collection("todos"), 0

        async def task(deadline):
            nonlocal made
            while now() < deadline:
                await todos.update(0, add_one, default=first)
                made += 1

        first, times = row(0), []
        meet()
        for span in spans(SECONDS):
            with timed(times):
                deadline = now() + span
                await asyncio.gather(*(task(deadline) for _ in range(25)))
        meet()
        await db.refresh()
        return made, sum(times), todos[0]["score"]


def diskcache_increments(folder):
    """diskcache blocks, so tasks would only take turns: a plain loop is its best."""
    with open_diskcache(folder) as cache:
        made, first = 0, row(0)
        meet()
        start = now()
        while now() < start + SECONDS:
            with cache.transact():
                add_one(counter := cache.get(0, first))
                cache[0] = counter
            made += 1
        seconds = now() - start
        meet()
        return made, seconds, cache[0]["score"]


def increment_rate(side, folder):
    made, seconds, totals = zip(*together(*[(side, folder)] * 4), strict=True)
    check(set(totals), {sum(made)})
    return sum(made) / max(seconds)


def own_increments(folder):
    name = "4 processes x 25 tasks incrementing one row"
    yield Figure(name, "/s", increment_rate(our_increments, folder))


def increments():
    """Not by turns: diskcache would end each waiting for its losers, which sleep long."""
    with scratch() as folder:
        [ours] = own_increments(folder)
    with scratch() as folder:
        theirs = increment_rate(diskcache_increments, folder)
    yield ours.beside("diskcache `transact`", theirs, at_least=3)


async def waits_of(insert, number):
    waits = []
    meet()
    start = now()
    while now() < start + 2 * SECONDS:
        with timed(waits):
            await insert(row(8 * len(waits) + number))
    meet()
    return waits


async def our_waits(folder, number):
    async with localsync.connect("bench", directory=folder) as db:
        waits = await waits_of((await db.collection("todos")).insert, number)
        return waits, (await db.info()).stores["todos"]


async def diskcache_waits(folder, number):
    with open_diskcache(folder) as cache:

        async def insert(new):
            cache.add(new["id"], new, retry=True)

        return await waits_of(insert, number), len(cache)


def worst_wait(side, folder):
    waits, counts = zip(*together(*[(side, folder, n) for n in range(8)]), strict=True)
    check(set(counts), {sum(map(len, waits))})
    return max(map(max, waits)) * 1000


def own_fairness(folder):
    """It is never split into turns: the end of each would rescue a writer that is starving."""
    yield Figure("worst wait among 8 writing processes", "ms", worst_wait(our_waits, folder))


def fairness():
    with scratch() as folder:
        [ours] = own_fairness(folder)
    with scratch() as folder:
        theirs = worst_wait(diskcache_waits, folder)
    yield ours.beside("diskcache", theirs, at_least=5)


async def send_stamped(insert):
    meet()
    for block in in_blocks(range(DELIVERIES), 20):
        for number in block:
            await asyncio.sleep(0.004)
            await insert(row(number) | {"sent": now()})
    meet()


class Arrivals:
    def __init__(self):
        self.delays, self._done = [], asyncio.Event()

    def hear(self, rows):
        self.delays += [(now() - new["sent"]) * 1000 for new in rows]
        if len(self.delays) >= DELIVERIES:
            self._done.set()

    async def percentiles(self):
        meet()
        await self._done.wait()
        meet()  # a process that ended now would disturb the other side's last turn
        check(len(self.delays), DELIVERIES)
        cuts = statistics.quantiles(self.delays, n=100)
        return cuts[49], cuts[98]


async def our_sender(folder):
    async with localsync.connect("bench", directory=folder) as db:
        await send_stamped((await db.collection("todos")).insert)


async def our_listener(folder):
    async with localsync.connect("bench", directory=folder) as db:
        todos, arrivals = await db.collection("todos"), Arrivals()
        todos.subscribe(lambda changes: arrivals.hear(change.row for change in changes))
        return await arrivals.percentiles()


async def bare_sender(folder):
    sql, bell = await open_aiosqlite(folder), os.open(folder / "bell", os.O_RDWR | os.O_NONBLOCK)

    async def insert(new):
        await sql.execute("INSERT INTO todos VALUES (?, ?)", (new["id"], json.dumps(new)))
        os.write(bell, b"!")

    await send_stamped(insert)
    await sql.close()


async def bare_listener(folder):
    sql, bell = await open_aiosqlite(folder), os.open(folder / "bell", os.O_RDWR | os.O_NONBLOCK)
    arrivals, rung = Arrivals(), asyncio.Event()
    asyncio.get_running_loop().add_reader(bell, lambda: (os.read(bell, 4096), rung.set()))

    async def follow():
        while await rung.wait():
            rung.clear()
            query = "SELECT value FROM todos WHERE key >= ?"
            found = await sql.execute_fetchall(query, [len(arrivals.delays)])
            arrivals.hear(json.loads(text) for (text,) in found)

    following = asyncio.create_task(follow())
    result = await arrivals.percentiles()
    following.cancel()
    await sql.close()
    return result


async def idle_share(folder):
    async with localsync.connect("bench", directory=folder) as db:
        (await db.collection("todos")).subscribe(print)
        with both_at_once():
            start, used = now(), time.process_time()
            await asyncio.sleep(5)
            return 100 * (time.process_time() - used) / (now() - start)


def own_delays(folder):
    p50, p99 = together((our_listener, folder), (our_sender, folder))[0]
    return [
        Figure("write to listener in another process, p50", "ms", p50),
        Figure("write to listener in another process, p99", "ms", p99),
    ]


def bare_delays(folder):
    os.mkfifo(folder / "bell")
    open_sqlite(folder).close()
    return together((bare_listener, folder), (bare_sender, folder))[0]


def own_idleness(folder):
    yield Figure("CPU of an idle listener", "%", alone(idle_share, folder), at_most=0.2)


def delivery():
    (p50, p99), theirs = beside(own_delays, bare_delays)
    peer = "bare aiosqlite, FIFO and read"
    yield p50.beside(peer, theirs[0], at_most=1.5)
    yield p99.beside(peer, theirs[1])
    with scratch() as folder:
        yield from own_idleness(folder)


OWN_SIDES = {
    increments: [own_increments],
    fairness: [own_fairness],
    delivery: [own_delays, own_idleness],
}
