"""A machine's first load from PostgreSQL."""

import asyncio
import json
from contextlib import closing

import psycopg
from psycopg.rows import dict_row

import localsync
from e2e.benchmarks.measure import (
    ROWS,
    Figure,
    alone,
    check,
    open_sqlite,
    peak_megabytes,
    row,
    scratch,
    timed,
)
from e2e.benchmarks.server import TODOS, database, install, todos
from localsync.postgres import Postgres

MILLION = 1_000_000


async def our_load(folder, url, count, mode):
    async with localsync.connect("bench", directory=folder) as db, Postgres(url) as server:
        collection = await db.collection("todos", mode=mode)
        with timed(times := []):
            replication = await db.replicate(server, [collection])
            await replication.wait_loaded()
        await replication.close()
        check((await db.info()).stores["todos"], count)
        check(await collection.fetch(count - 1), row(count - 1))
    return times[0], peak_megabytes()


def hand_written_load(folder, url):
    with closing(open_sqlite(folder)) as sql:
        with timed(times := []), psycopg.connect(url, row_factory=dict_row) as server:
            rows = server.execute("SELECT * FROM todos").fetchall()
            sql.execute("BEGIN")
            texts = ((each["id"], json.dumps(each)) for each in rows)
            sql.executemany("INSERT INTO todos VALUES (?, ?)", texts)
            sql.execute("COMMIT")
        check(sql.execute("SELECT count(*) FROM todos").fetchall(), [(ROWS,)])
    return times[0]


def first_load():
    with database(TODOS, todos(ROWS)) as url, scratch() as folder:
        asyncio.run(install(url, "todos"))
        seconds, _ = alone(our_load, folder, url, ROWS, "eager")
        theirs = alone(hand_written_load, folder, url)
    ours = Figure("first load of 100,000 rows from PostgreSQL", "ms", seconds * 1000)
    yield ours.beside("`SELECT` and `executemany`", theirs * 1000, at_least=0.6)


def large_load():
    with database(TODOS, todos(MILLION)) as url, scratch() as folder:
        asyncio.run(install(url, "todos"))
        seconds, megabytes = alone(our_load, folder, url, MILLION, "on-demand")
    yield Figure("first load of 1,000,000 rows on demand", "s", seconds)
    yield Figure("peak memory in that load", "MB", megabytes, at_most=150)
