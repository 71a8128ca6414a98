"""An on-demand collection of a million rows."""

import atexit
import json
import shutil
import statistics
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import localsync
from e2e.benchmarks.measure import (
    Figure,
    alone,
    beside,
    check,
    open_aiosqlite,
    open_sqlite,
    peak_megabytes,
    row,
    timed,
)
from e2e.benchmarks.turns import current_side, in_blocks
from localsync import F

MILLION = 1_000_000
USERS = MILLION // 50


def rows(start, stop):
    """Each user has 50 rows, spread over the whole file."""
    return (row(number) | {"user": number % USERS} for number in range(start, stop))


def todos_of(db):
    return db.collection("todos", mode="on-demand", indexes=[F.user])


async def fill(folder):
    for name, size in (("small", 1000), ("large", MILLION)):
        async with localsync.connect(name, directory=folder) as db:
            for start in range(0, size, 50_000):
                await todos_of(db).put_many(rows(start, min(size, start + 50_000)))


def fill_peer(folder):
    with closing(open_sqlite(folder)) as sql:
        sql.execute("BEGIN")
        texts = ((new["id"], json.dumps(new, separators=(",", ":"))) for new in rows(0, MILLION))
        sql.executemany("INSERT INTO todos VALUES (?, ?)", texts)
        sql.execute("CREATE INDEX by_user ON todos (json_extract(value, '$.user'))")
        sql.execute("COMMIT")


@cache
def filled(fill, build=None):
    """A folder that is filled once. Each `build` has its own, as their formats may differ."""
    folder = Path(tempfile.mkdtemp(prefix="localsync-bench-"))
    atexit.register(shutil.rmtree, folder)
    alone(fill, folder)
    return folder


def our_folder():
    side = current_side.get()
    return filled(fill, None if side is None else side.build)


async def open_times(folder):
    times = {"large": [], "small": []}
    for block in in_blocks(list(times) * 40, 8):
        for name in block:
            with timed(times[name]):
                db = await localsync.connect(name, directory=folder)
                todos = await todos_of(db)
            check(await todos.fetch(7), row(7))
            await db.close()
    return [statistics.median(each) * 1000 for each in times.values()]


async def query_time(query):
    times = []
    for block in in_blocks(range(0, USERS, 20), 100):
        for user in block:
            with timed(times):
                found = await query(user)
            check(sorted(each["id"] for each in found), list(range(user, MILLION, USERS)))
    return statistics.median(times) * 1000


async def our_queries(folder):
    async with localsync.connect("large", directory=folder) as db:
        todos = await todos_of(db)
        time = await query_time(lambda user: todos.where(F.user == user).fetch())
        done = await todos.where(F.done).agg(n=localsync.count()).fetch()  # this reads every row
        check(done, [{"n": len(range(0, MILLION, 3))}])
    return time, peak_megabytes()


async def aiosqlite_queries(folder):
    sql = await open_aiosqlite(folder)

    async def query(user):
        statement = "SELECT value FROM todos WHERE json_extract(value, '$.user') = ?"
        return [json.loads(text) for (text,) in await sql.execute_fetchall(statement, [user])]

    time = await query_time(query)
    await sql.close()
    return time


def opening(milliseconds):
    return Figure("opening 1,000,000 rows on demand", "ms", milliseconds)


def own_opening(folder=None):
    large, _ = alone(open_times, our_folder())
    yield opening(large)


def own_queries(folder=None):
    time, memory = alone(our_queries, our_folder())
    yield Figure("a 50-row indexed query on them", "ms", time)
    yield Figure("peak memory, with a scan of them all", "MB", memory, at_most=100)


def on_demand():
    folder, peer_folder = our_folder(), filled(fill_peer)
    large, small = alone(open_times, folder)
    yield opening(large).beside("itself at 1,000", small, at_most=1.1)
    (query, memory), theirs = beside(
        lambda _: list(own_queries()), lambda _: alone(aiosqlite_queries, peer_folder)
    )
    yield query.beside("aiosqlite", theirs, at_most=2)
    yield memory


OWN_SIDES = {on_demand: [own_opening, own_queries]}
