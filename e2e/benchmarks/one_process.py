"""Inserts, reads, bulk writes and loads, by one process."""

import asyncio
import json
import random
import time
import tracemalloc
from contextlib import closing

import localsync
from e2e.benchmarks.measure import (
    ROWS,
    Figure,
    alone,
    check,
    open_aiosqlite,
    open_diskcache,
    open_sqlite,
    row,
    scratch,
    timed,
)

INSERT = "INSERT INTO todos VALUES (?, ?)"


async def rate_of(insert, tasks, seconds=1.0):
    """The inserts made, and their rate, when each task awaits one after another."""
    made, start = 0, time.perf_counter()

    async def task():
        nonlocal made
        while time.perf_counter() - start < seconds:
            made += 1
            await insert(row(made))

    await asyncio.gather(*(task() for _ in range(tasks)))
    return made, made / (time.perf_counter() - start)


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


def insert_rates(tasks, durability):
    with scratch() as folder:
        sides = our_inserts, aiosqlite_inserts, diskcache_inserts
        return [alone(side, folder, tasks, durability) for side in sides]


def inserts():
    ours, *peers = insert_rates(100, "full")
    faster = "the faster of aiosqlite and diskcache"
    yield Figure("100 tasks awaiting inserts", "/s", ours, faster, max(peers), at_least=12)
    ours, peer, _ = insert_rates(1, "full")
    yield Figure("1 task awaiting inserts", "/s", ours, "aiosqlite", peer, at_least=0.8)


def normal():
    ours, *peers = insert_rates(100, "normal")
    faster = "the faster of aiosqlite and diskcache"
    yield Figure('100 tasks, `durability="normal"`', "/s", ours, faster, max(peers))
    ours, *peers = insert_rates(1, "normal")
    for name, peer in zip(("aiosqlite", "diskcache"), peers, strict=True):
        yield Figure('1 task, `durability="normal"`', "/s", ours, name, peer)


def read_rate(read):
    keys, times = random.Random(1).choices(range(10_000), k=100_000), []
    with timed(times):
        total = sum(read(key)["id"] for key in keys)
    check(total, sum(keys))
    return len(keys) / times[0]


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


def reads():
    with scratch() as folder:
        ours, theirs = alone(our_reads, folder), alone(diskcache_reads, folder)
    yield Figure("`todos[key]`", "/s", ours, "diskcache `get`", theirs, at_least=8)


async def our_put_many(folder):
    rows, times = list(map(row, range(ROWS))), []
    async with localsync.connect("bench", directory=folder) as db:
        todos = await db.collection("todos")
        with timed(times):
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
        with timed(times):
            todos = await db.collection("todos")
        memory = tracemalloc.get_traced_memory()[0]
        with timed(times):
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


def bulk():
    with scratch() as folder:
        ours, theirs = alone(our_put_many, folder), alone(sqlite_put_many, folder)
        peer = "`executemany` with `json.dumps`"
        yield Figure("`put_many` of 100,000 rows", "ms", ours, peer, theirs, at_least=0.6)
        (load, read, _), (theirs, _) = alone(our_load, folder), alone(sqlite_load, folder)
        peer = "`SELECT` with `json.loads`"
        yield Figure("loading 100,000 rows", "ms", load, peer, theirs, at_least=2)
        yield Figure("loading them, then reading each", "ms", read, peer, theirs)
        ours, theirs = alone(traced, our_load, folder), alone(traced, sqlite_load, folder)
        yield Figure("memory after loading them", "MB", ours, "those dicts", theirs, at_most=1.3)
