"""What `format-2.sqlite3` holds, and the script that made it: `python -m tests.format.sample_2`.

It is a till that was closed while offline, with rules, unsent writes and a kept rejection. The file
stands for users' existing data. Never make it again; a new format gets a new file.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path

import localsync
from localsync.replication import MemoryRemote

PATH = Path(__file__).with_name("format-2.sqlite3")
VERSION = 3

USERS = [
    {"id": 1, "email": "ann@example.com", "shop": 7, "desk": 1},
    {"id": 2, "email": "bo@example.com", "shop": 7, "desk": 2},
]
LASTING_SESSIONS = [{"id": "far", "until": 32503680000}, {"id": "endless"}]
SALE = {"id": "a1", "product": 1, "paid": Decimal("4.50")}


def server():
    """As it was when the till went offline."""
    remote = MemoryRemote()
    remote.put("products", {"id": 1, "name": "tea", "stock": 5})
    remote.put("products", {"id": 2, "name": "theirs", "stock": 0})
    remote.put("products", {"id": 3, "name": "soup", "stock": 9})
    return remote


async def make(folder):
    async with localsync.connect("sample", directory=folder, version=VERSION) as db:
        await db.collection("users", unique=["email", ("shop", "desk")]).put_many(USERS)
        await db.collection("sessions", expires="until").put_many(LASTING_SESSIONS)
        await _work_and_go_offline(db)
    await asyncio.to_thread(_add_an_expired_session, db.path)
    return db.path


async def _work_and_go_offline(db):
    products, sales = await db.collection("products"), await db.collection("sales")
    remote = server()
    remote.put("products", {"id": 2, "name": "cake", "stock": 0})
    merge = {"products": {"stock": "add"}}
    async with db.replicate(remote, [products, sales], merge=merge, identity="ann") as replication:
        await replication.wait_loaded()
        overtaken = products.update(2, lambda row: row.update(name="mine"))
        remote.put("products", {"id": 2, "name": "theirs", "stock": 0})
        with suppress(localsync.RejectedError):
            await replication.confirm(overtaken)

    def sell():
        sales.insert(SALE)
        products.update(1, lambda row: row.update(stock=row["stock"] - 2))

    await db.transaction(sell, meta={"cashier": "ann"})
    await products.delete(3)


def _add_an_expired_session(path):
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute(
            """INSERT INTO sessions (key, value) VALUES ('past', '{"id":"past","until":1}')"""
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, open(PATH, "xb") as target:
        target.write(asyncio.run(make(scratch)).read_bytes())
