"""A machine's writes: storing them with their outbox, sending them, and their arrival elsewhere."""

import asyncio
import json
import random
import statistics
import time
from contextlib import closing
from functools import partial
from uuid import UUID, uuid4

import psycopg
from psycopg.rows import dict_row

import localsync
from e2e.benchmarks.measure import (
    ROWS,
    Figure,
    alone,
    check,
    meet,
    open_sqlite,
    row,
    scratch,
    timed,
    together,
)
from e2e.benchmarks.server import TODOS, database, execute, install
from localsync.postgres import Postgres, Table

PRODUCTS = 100
SHOP = f"""
CREATE TABLE products (id integer PRIMARY KEY, name text NOT NULL, stock integer NOT NULL);
CREATE TABLE sales (
    id uuid PRIMARY KEY, shop integer NOT NULL, product integer NOT NULL REFERENCES products
);
INSERT INTO products SELECT n, 'product ' || n, 0 FROM generate_series(0, {PRODUCTS - 1}) n;
"""
WATCH = 0.1
DELIVERIES = 50
now = time.monotonic  # one clock for all processes


def take_one(product):
    product["stock"] -= 1


async def our_sending(folder, url, count):
    tables = Table("products", allow=["update"], writable=["stock"]), Table("sales", scope="shop")
    await install(url, *tables)
    async with localsync.connect("bench", directory=folder) as db:
        products, sales = await db.collection("products"), await db.collection("sales")

        def replicate(server):
            merge = {"products": {"stock": "add"}}
            return db.replicate(server.scoped({"shop": 7}), [products, sales], merge=merge)

        def sell(key, product):
            sales.insert({"id": key, "shop": 7, "product": product})
            products.update(product, take_one)

        async with Postgres(url) as server, replicate(server) as replication:
            await replication.wait_loaded()
        for _ in range(count // PRODUCTS):
            sold = [partial(sell, uuid4(), product) for product in range(PRODUCTS)]
            await asyncio.gather(*map(db.transaction, sold))

        async with Postgres(url) as server:
            with timed(times := []):
                replication = await replicate(server)
                await replication.sync()
            check((await replication.unsent(), await replication.rejections()), ([], []))
            await replication.close()
    return times[0]


def hand_written_sending(folder, url, count):
    """It reads nothing back, and would apply a sale twice if it were killed."""
    with closing(open_sqlite(folder)) as outbox:
        sales = [{"id": str(uuid4()), "product": number % PRODUCTS} for number in range(count)]
        outbox.execute("BEGIN")
        outbox.executemany("INSERT INTO todos VALUES (?, ?)", enumerate(map(json.dumps, sales)))
        outbox.execute("COMMIT")

        with timed(times := []), psycopg.connect(url, autocommit=True) as server:
            for (text,) in outbox.execute("SELECT value FROM todos ORDER BY key").fetchall():
                sale = json.loads(text)
                key, product = UUID(sale["id"]), sale["product"]
                with server.transaction():
                    server.execute("INSERT INTO sales VALUES (%s, 7, %s)", [key, product])
                    server.execute("UPDATE products SET stock = stock - 1 WHERE id = %s", [product])
            outbox.execute("DELETE FROM todos")
    return times[0]


def time_to_send(side, count):
    with database(SHOP) as url, scratch() as folder:
        seconds = alone(side, folder, url, count)
        totals = execute(url, "SELECT (SELECT count(*) FROM sales), sum(stock) FROM products")
        check(totals, [(count, -count)])
    return seconds * 1000


def sending():
    few, theirs = time_to_send(our_sending, 2000), time_to_send(hand_written_sending, 2000)
    ours = Figure("sending 2,000 offline sales of two rows each", "ms", few)
    yield ours.beside("a psycopg transaction for each", theirs, at_least=2)
    many = Figure("sending 20,000", "ms", time_to_send(our_sending, 20_000))
    yield many.beside("itself at 2,000", few, at_most=12)


async def open_both(folder, url):
    """A replicated store and an ordinary one, each in a database of its own. Nothing is sent."""
    databases = [await localsync.connect(name, directory=folder) for name in ("ours", "theirs")]
    stores = [await db.collection("todos") for db in databases]
    async with Postgres(url) as server, databases[0].replicate(server, stores[:1]) as replication:
        await replication.wait_loaded()
    return databases, stores


async def insert_times(folder, url, tasks):
    """Microseconds for a write to each store. They take ten short turns, as the machine varies."""
    databases, stores = await open_both(folder, url)
    each, times = {1: 100, 100: 15}[tasks], ([], [])

    async def task(store, first):
        for number in range(first, first + each):
            await store.insert(row(number))

    for _ in range(10):
        for store, its_times in zip(stores, times, strict=True):
            firsts = range(len(store), len(store) + tasks * each, each)
            with timed(its_times):
                await asyncio.gather(*(task(store, first) for first in firsts))
    made = 10 * tasks * each
    for db in databases:
        check((await db.info()).stores["todos"], made)
        await db.close()
    return [sum(its_times) / made * 1e6 for its_times in times]


async def put_many_time(folder, url, side):
    databases, stores = await open_both(folder, url)
    rows = list(map(row, range(ROWS)))
    with timed(times := []):
        await stores[side].put_many(rows)
    check((await databases[side].info()).stores["todos"], ROWS)
    for db in databases:
        await db.close()
    return times[0] * 1000


def outbox():
    def measured(function, *arguments):
        with scratch() as folder:
            return alone(function, folder, url, *arguments)

    peer = "an ordinary store"
    with database(TODOS) as url:
        asyncio.run(install(url, "todos"))
        for name, tasks, target in [("1 task", 1, 1.1), ("100 tasks", 100, 1.5)]:
            ours, theirs = measured(insert_times, tasks)
            figure = Figure(f"an insert in a replicated store, {name}", "µs", ours)
            yield figure.beside(peer, theirs, at_most=target)
        ours, theirs = measured(put_many_time, 0), measured(put_many_time, 1)
        figure = Figure("`put_many` of 100,000 rows in a replicated store", "ms", ours)
        yield figure.beside(peer, theirs, at_most=3)


def paced_rows():
    """Each with the pause before it. They are uneven, to fall anywhere between two polls."""
    for number in range(DELIVERIES):
        yield random.uniform(0, 2 * WATCH), row(number)


def ninetieth_percentile(delays):
    check(len(delays), DELIVERIES)
    return statistics.quantiles(delays, n=10)[-1] * 1000


async def our_sender(folder, url):
    async with localsync.connect("sender", directory=folder) as db, Postgres(url) as server:
        todos = await db.collection("todos")
        async with db.replicate(server, [todos]) as replication:
            await replication.wait_loaded()
            await asyncio.to_thread(meet)
            for pause, new in paced_rows():
                await asyncio.sleep(pause)
                await todos.insert(new | {"meta": {"sent": now()}})
            await replication.sync()


async def our_listener(folder, url):
    delays, done = [], asyncio.Event()

    def hear(changes):
        delays.extend(now() - change.row["meta"]["sent"] for change in changes)
        if len(delays) >= DELIVERIES:
            done.set()

    async with (
        localsync.connect("listener", directory=folder) as db,
        Postgres(url, watch=WATCH) as server,
    ):
        todos = await db.collection("todos")
        todos.subscribe(hear)
        async with db.replicate(server, [todos]) as replication:
            await replication.wait_loaded()
            await asyncio.to_thread(meet)
            await done.wait()
    return ninetieth_percentile(delays)


def hand_written_sender(folder, url):
    insert = "INSERT INTO todos VALUES (%s, %s, %s, %s, %s, %s, %s)"
    with closing(open_sqlite(folder)) as sql, psycopg.connect(url, autocommit=True) as server:
        meet()
        for pause, new in paced_rows():
            time.sleep(pause)
            new["meta"] = json.dumps({"sent": now()})
            sql.execute("INSERT INTO todos VALUES (?, ?)", (new["id"], json.dumps(new)))
            server.execute(insert, list(new.values()))


def hand_written_listener(folder, url):
    """It polls for higher keys, which is enough for one sender that only inserts."""
    delays = []
    with (
        closing(open_sqlite(folder)) as sql,
        psycopg.connect(url, autocommit=True, row_factory=dict_row) as server,
    ):
        meet()
        while len(delays) < DELIVERIES:
            time.sleep(WATCH)
            rows = server.execute("SELECT * FROM todos WHERE id >= %s", [len(delays)]).fetchall()
            sql.execute("BEGIN")
            texts = ((new["id"], json.dumps(new)) for new in rows)
            sql.executemany("INSERT INTO todos VALUES (?, ?)", texts)
            sql.execute("COMMIT")
            delays += [now() - new["meta"]["sent"] for new in rows]
    return ninetieth_percentile(delays)


def across_machines():
    with database(TODOS) as url, scratch() as here, scratch() as there:
        asyncio.run(install(url, "todos"))
        ours, _ = together((our_listener, there, url), (our_sender, here, url))
    with database(TODOS) as url, scratch() as here, scratch() as there:
        theirs, _ = together((hand_written_listener, there, url), (hand_written_sender, here, url))
    name = "write to listener on another machine, p90"
    yield Figure(name, "ms", ours, at_most=WATCH * 1000 + 30)
    yield Figure(name, "ms", ours).beside("psycopg, polling as often", theirs)
