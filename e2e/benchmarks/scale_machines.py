"""The machines of the scale workloads, many to a process.

Each is a real database with its own files, its own replication and its own HTTP client.
"""

import asyncio
import os
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple
from uuid import uuid4

import localsync
from e2e.benchmarks.measure import check, meet
from e2e.benchmarks.replication_writes import take_one
from localsync.http import Http

PRODUCTS_EACH = 20
PATIENCE = 300  # seconds, for the other processes


def tables(shops):
    return f"""
        CREATE TABLE products (id integer PRIMARY KEY, shop integer NOT NULL, stock integer);
        CREATE TABLE sales (
            id uuid PRIMARY KEY, shop integer NOT NULL, product integer REFERENCES products
        );
        CREATE INDEX ON products (shop, id);
        CREATE INDEX ON sales (shop, id);
        INSERT INTO products
        SELECT n, n / {PRODUCTS_EACH}, 0 FROM generate_series(0, {shops * PRODUCTS_EACH - 1}) n;
    """


class Name(NamedTuple):
    shop: int
    number: int

    @property
    def token(self):
        return f"{self.shop}-{self.number}"


class Machine:
    def __init__(self, shop, db, products, sales, replication):
        self.shop = shop
        self.db = db
        self.products = products
        self.sales = sales
        self.replication = replication

    def sell(self, key, product):
        self.sales.insert({"id": key, "shop": self.shop, "product": product})
        self.products.update(product, take_one)

    async def keep_selling(self, at_once, seconds):
        """Each time, it waits until the server has the sales. Returns how many it made."""
        products, sold, end = list(self.products), 0, time.monotonic() + seconds
        while time.monotonic() < end:
            chosen = [products[number % len(products)] for number in range(sold, sold + at_once)]
            writes = [self.db.transaction(partial(self.sell, uuid4(), each)) for each in chosen]
            await asyncio.gather(*writes)
            await self.replication.confirm(writes[-1])
            sold += at_once
        return sold


@asynccontextmanager
async def running(folder, url, name):
    async with (
        localsync.connect(name.token, directory=folder) as db,
        Http(url, headers={"Authorization": name.token}) as remote,
    ):
        products, sales = await db.collection("products"), await db.collection("sales")
        merge = {"products": {"stock": "add"}}
        async with db.replicate(remote, [products, sales], merge=merge) as replication:
            await replication.wait_loaded()
            check(len(products), PRODUCTS_EACH)
            yield Machine(name.shop, db, products, sales, replication)
            status = replication.status
            check((status.state, status.unsent, status.rejected), ("online", 0, 0))


@asynccontextmanager
async def all_running(folder, url, names):
    # They speak plain HTTP, and for each to read the system's certificates would double the start.
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ["SSL_CERT_DIR"] = str(folder)
    async with AsyncExitStack() as stack:
        async with asyncio.timeout(PATIENCE):
            machines = [await stack.enter_async_context(running(folder, url, n)) for n in names]
        yield machines


async def meet_the_others():
    await asyncio.to_thread(meet, PATIENCE)


async def stay_idle(folder, url, names):
    """From one meeting to the next. Returns each machine's shop, and the stock that it shows."""
    async with all_running(folder, url, names) as machines:
        await meet_the_others()
        await meet_the_others()
        return [
            (machine.shop, sum(product["stock"] for product in machine.products.values()))
            for machine in machines
        ]


async def stay_busy(folder, url, names, bursts, seconds):
    """A spell for each size of burst, between two meetings. Returns the sales of each spell."""
    sold = []
    async with all_running(folder, url, names) as machines:
        await meet_the_others()
        for at_once in bursts:
            await meet_the_others()
            selling = [machine.keep_selling(at_once, seconds) for machine in machines]
            sold.append(sum(await asyncio.gather(*selling)))
            await meet_the_others()
        await meet_the_others()
    return sold
