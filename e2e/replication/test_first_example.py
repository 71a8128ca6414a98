"""Two tills of a shop, each a process with a database of its own, and one real PostgreSQL.

LOCALSYNC_INSTALLED_PYTHON names a Python for the tills, to try an installed package.
"""

import asyncio
import os
import sys

import pytest

from e2e.harness import Tabs
from tests import shop

EXAMPLE = """
from uuid import uuid4

from localsync.postgres import Postgres, Table

async with localsync.connect("till") as db, Postgres("postgresql:///shop") as server:
    # Once, by the tables' owner:
    await server.install(
        [Table("products", allow=["update"], writable=["stock"]), Table("sales", scope="shop")]
    )

    products, sales = await db.collection("products"), await db.collection("sales")
    remote, merge = server.scoped({"shop": 7}), {"products": {"stock": "add"}}
    async with db.replicate(remote, [products, sales], merge=merge) as replication:
        await replication.wait_loaded()
        key = uuid4()

        def sell():
            sales.insert({"id": key, "shop": 7, "product": 1})
            products.update(1, lambda row: row.update(stock=row["stock"] - 1))

        write = db.transaction(sell)
        await write
        await replication.confirm(write)
key
"""

# The same, held open, so that the server can go away between its steps.
OPEN = """
from uuid import uuid4

from localsync.postgres import Postgres

db, server = await localsync.connect("till"), Postgres("postgresql:///shop")
products, sales = await db.collection("products"), await db.collection("sales")
remote, merge = server.scoped({"shop": 7}), {"products": {"stock": "add"}}
replication = await db.replicate(remote, [products, sales], merge=merge)
replication.on_status(lambda status: note(status.state))
products.subscribe(lambda changes: note(products[1]["stock"]))
await replication.wait_loaded()


async def sell_one():
    key = uuid4()

    def sell():
        sales.insert({"id": key, "shop": 7, "product": 1})
        products.update(1, lambda row: row.update(stock=row["stock"] - 1))

    await db.transaction(sell)
    return key
"""
OWN_FOLDER = "import os; os.environ['LOCALSYNC_DIR'] = folder"
SHOWN = "products[1]['stock'], set(sales.keys())"
OTHER_SHOP = """
    INSERT INTO sales VALUES (gen_random_uuid(), 8, 1);
    UPDATE products SET stock = stock - 1 WHERE id = 1
"""


@pytest.fixture
async def start_till(own_cluster, tmp_path, monkeypatch):
    own_cluster.create_database("shop")
    own_cluster.execute(shop.TABLES, database="shop")
    shop.lead_examples_to(own_cluster, EXAMPLE, monkeypatch)
    async with Tabs(os.environ.get("LOCALSYNC_INSTALLED_PYTHON", sys.executable)) as tabs:
        yield lambda name: tabs.start(OWN_FOLDER, folder=str(tmp_path / name))


def on_the_server(cluster):
    [(stock,)] = cluster.execute("SELECT stock FROM products WHERE id = 1", database="shop")
    sales = cluster.execute("SELECT id FROM sales WHERE shop = 7", database="shop")
    return stock, {key for (key,) in sales}


@pytest.mark.parametrize("outage", ["stop", "crash"])
async def test_two_tills_sell_through_an_outage_and_converge(own_cluster, start_till, outage):
    left, right = await start_till("left"), await start_till("right")
    sold = {await left.run(EXAMPLE), await right.run(EXAMPLE)}
    assert on_the_server(own_cluster) == (98, sold)

    await asyncio.gather(left.run(OPEN), right.run(OPEN))
    sold.add(await left.run("await sell_one()"))
    for till in (left, right):  # each has yet to pull a sale of the other's
        await till.until(lambda seen: 97 in seen)

    getattr(own_cluster, outage)()
    by_left = {await left.run("await sell_one()") for _ in range(3)}
    by_right = {await right.run("await sell_one()") for _ in range(2)}
    await left.until(lambda seen: "offline" in seen)

    # A till that is killed during the outage starts again with its rows and its unsent sales.
    await right.kill()
    right = await start_till("right")
    await right.run(OPEN)
    by_right.add(await right.run("await sell_one()"))
    assert await left.run(SHOWN) == (94, sold | by_left)
    assert await right.run(SHOWN) == (94, sold | by_right)
    assert await right.run("len(await replication.unsent())") == 3

    # No one calls `sync`: each till finds out by itself that the server is back.
    own_cluster.start()
    own_cluster.execute(OTHER_SHOP, database="shop")
    expected = (90, sold | by_left | by_right)
    for till in (left, right):
        await till.until(lambda seen: 90 in seen)
        assert await till.run(SHOWN) == expected
    for till in (left, right):
        await till.run("await replication.sync()")
        assert await till.run("await replication.unsent()") == []
        assert await till.run("await replication.rejections()") == []
        stocks = [value for value in till.seen if isinstance(value, int)]
        assert stocks == sorted(stocks, reverse=True), "a sale flickered"
    assert on_the_server(own_cluster) == expected
