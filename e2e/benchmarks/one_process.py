"""Inserts, reads, bulk writes and loads, by one process."""

import asyncio
import json
import random
import time
import tracemalloc
from contextlib import closing
from functools import partial

import localsync
from e2e.benchmarks.measure import (
    ROWS,
    Figure,
    alone,
    beside,
    check,
    open_aiosqlite,
    open_diskcache,
    open_sqlite,
    row,
    scratch,
    spans,
    timed,
    timed_in_turn,
)
from e2e.benchmarks.turns import in_blocks

INSERT = "INSERT INTO todos VALUES (?, ?)"
INSERT_ROWS = {
    (100, "full"): "100 tasks awaiting inserts",
    (1, "full"): "1 task awaiting inserts",
    (100, "normal"): '100 tasks, `durability="normal"`',
    (1, "normal"): '1 task, `durability="normal"`',
}


async def rate_of(insert, tasks, seconds=1.0):
    """The inserts made, and their rate, when each task awaits one after another."""
    made, times = 0, []

    async def task(deadline):
        nonlocal made
        while time.perf_counter() < deadline:
            made += 1
            await insert(row(made))

    for span in spans(seconds):
        with timed(times):
            deadline = time.perf_counter() + span
            await asyncio.gather(*(task(deadline) for _ in range(tasks)))
    return made, made / sum(times)


async def our_inserts(folder, tasks, durability):
    async with localsync.connect("bench", directory=folder, durability=durability) as db:
        made, rate = await rate_of((await db.collection("todos")).insert, tasks)
        check((await db.info()).stores["todos"], made)
    return rate


async def aiosqlite_inserts(folder, tasks, durability):
    sql = await open_aiosqlite(folder, durability)
    made, rate = await rate_of(lambda r: sql.execute(INSERT, (r["id"], json.dumps(r))), tasks)
    check(await sql.execute_fetchall("SELECT count(*) FROM todos"), [(made,)])
    await sql.close()
    return rate


async def diskcache_inserts(folder, tasks, durability):
    with open_diskcache(folder, durability) as cache:

        async def insert(new):
            cache.add(new["id"], new)  # this blocks the loop, and is quicker than a thread

        made, rate = await rate_of(insert, tasks)
        check(len(cache), made)
    return rate


def own_inserts(tasks, durability, folder):
    yield Figure(
        INSERT_ROWS[tasks, durability], "/s", alone(our_inserts, folder, tasks, durability)
    )


def inserts_beside(peer, tasks, durability, name, **target):
    [ours], theirs = beside(
        lambda folder: list(own_inserts(tasks, durability, folder)),
        lambda folder: alone(peer, folder, tasks, durability),
    )
    return ours.beside(name, theirs, **target)


def beside_the_faster(durability, **target):
    name = "the faster of aiosqlite and diskcache"
    peers = aiosqlite_inserts, diskcache_inserts
    figures = [inserts_beside(peer, 100, durability, name, **target) for peer in peers]
    return min(figures, key=lambda figure: figure.score)


def inserts():
    yield beside_the_faster("full", at_least=12)
    yield inserts_beside(aiosqlite_inserts, 1, "full", "aiosqlite", at_least=0.8)


def normal():
    yield beside_the_faster("normal")
    yield inserts_beside(aiosqlite_inserts, 1, "normal", "aiosqlite")
    yield inserts_beside(diskcache_inserts, 1, "normal", "diskcache")


def read_rate(read):
    keys, times, total = random.Random(1).choices(range(10_000), k=100_000), [], 0
    for block in in_blocks(keys, 10_000):
        with timed(times):
            total += sum(read(key)["id"] for key in block)
    check(total, sum(keys))
    return len(keys) / sum(times)


async def our_reads(folder):
    async with localsync.connect("bench", directory=folder) as db:
        todos = await db.collection("todos")
        await todos.put_many(map(row, range(10_000)))
        return read_rate(todos.__getitem__)


def diskcache_reads(folder):
    with open_diskcache(folder) as cache:
        with cache.transact():
            for number in range(10_000):
                cache[number] = row(number)
        return read_rate(cache.get)


def own_reads(folder):
    yield Figure("`todos[key]`", "/s", alone(our_reads, folder))


def reads():
    [ours], theirs = beside(lambda folder: list(own_reads(folder)), partial(alone, diskcache_reads))
    yield ours.beside("diskcache `get`", theirs, at_least=8)


async def our_put_many(folder):
    rows, times = list(map(row, range(ROWS))), []
    async with localsync.connect("bench", directory=folder) as db:
        todos = await db.collection("todos")
        with timed_in_turn(times):
            await todos.put_many(rows)
        check((await db.info()).stores["todos"], ROWS)
    return times[0] * 1000


def sqlite_put_many(folder):
    rows, times = list(map(row, range(ROWS))), []
    with closing(open_sqlite(folder)) as sql:
        with timed(times):
            sql.execute("BEGIN IMMEDIATE")
            sql.executemany(INSERT, ((new["id"], json.dumps(new)) for new in rows))
            sql.execute("COMMIT")
        check(sql.execute("SELECT count(*) FROM todos").fetchall(), [(ROWS,)])
    return times[0] * 1000


async def our_load(folder):
    times = []
    async with localsync.connect("bench", directory=folder) as db:
        with timed_in_turn(times):
            todos = await db.collection("todos")
        memory = tracemalloc.get_traced_memory()[0]
        with timed_in_turn(times):
            rows = dict(todos.items())
    check((len(rows), rows[7]), (ROWS, row(7)))
    return times[0] * 1000, sum(times) * 1000, memory / 1e6


async def sqlite_load(folder):
    times = []
    with closing(open_sqlite(folder)) as sql, timed(times):
        rows = {key: json.loads(text) for key, text in sql.execute("SELECT key, value FROM todos")}
    check((len(rows), rows[7]), (ROWS, row(7)))
    return times[0] * 1000, tracemalloc.get_traced_memory()[0] / 1e6


async def traced(load, folder):
    tracemalloc.start()
    return (await load(folder))[-1]


def own_bulk(folder):
    yield Figure("`put_many` of 100,000 rows", "ms", alone(our_put_many, folder))
    load, read, _ = alone(our_load, folder)
    yield Figure("loading 100,000 rows", "ms", load)
    yield Figure("loading them, then reading each", "ms", read)
    yield Figure("memory after loading them", "MB", alone(traced, our_load, folder))


def bulk():
    with scratch() as folder:
        ours = own_bulk(folder)  # it measures as it is read, so each step runs next to the peer's
        peer = "`executemany` with `json.dumps`"
        yield next(ours).beside(peer, alone(sqlite_put_many, folder), at_least=0.6)
        load, read = next(ours), next(ours)
        peer, (theirs, _) = "`SELECT` with `json.loads`", alone(sqlite_load, folder)
        yield load.beside(peer, theirs, at_least=2)
        yield read.beside(peer, theirs)
        yield next(ours).beside("those dicts", alone(traced, sqlite_load, folder), at_most=1.3)


OWN_SIDES = {
    inserts: [partial(own_inserts, 100, "full"), partial(own_inserts, 1, "full")],
    normal: [partial(own_inserts, 100, "normal"), partial(own_inserts, 1, "normal")],
    reads: [own_reads],
    bulk: [own_bulk],
}
