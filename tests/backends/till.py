"""The recipes' code for a machine."""

from contextlib import asynccontextmanager

import localsync


def add_product(db, products, spare_keys, fields):
    def add():
        key = min(spare_keys.keys())
        spare_keys.delete(key)
        products.insert({"id": key, **fields})
        return key

    return db.transaction(add)


@asynccontextmanager
async def signed_in(server, user, shop):
    remote = server.scoped({"shop_id": shop}, settings={"app.user": str(user)})
    async with localsync.connect(f"till-{user}") as db:
        orders = await db.collection("orders")
        async with db.replicate(remote, [orders], identity=str(user)) as replication:
            yield orders, replication
