"""The ways in which a till looks at its stores. Each passes what it was shown to `saw`."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

from e2e.fleet import shop


class EagerReader:
    def __init__(self, db, stores, own_shop, saw):
        self._stores, self._saw = stores, saw
        self._heard = {}
        """The rows, as they follow from the committed changes alone."""

    @asynccontextmanager
    async def listening(self):
        for name, store in self._stores.items():
            self._heard[name] = dict(store.items())
            store.subscribe(partial(self._hear_committed, self._heard[name]), committed=True)
            store.subscribe(lambda _: self._look("listener"))
        yield

    async def read(self):
        self._look("read")

    def heard(self):
        return {name: list(rows.values()) for name, rows in self._heard.items()}

    def _look(self, how):
        rows = {name: list(store.values()) for name, store in self._stores.items()}
        self._saw(how, rows, _pending(self._stores, rows))

    def _hear_committed(self, rows, changes):
        for change in changes:
            if change.row is None:
                del rows[change.key]
            else:
                rows[change.key] = change.row
        # By then the other stores' listeners have heard their parts of this commit.
        asyncio.get_running_loop().call_soon(lambda: self._saw("committed listener", self.heard()))


class OnDemandReader:
    """Live queries hold two stores in memory, and a transaction fetches from three others."""

    def __init__(self, db, stores, own_shop, saw):
        self._db, self._stores, self._saw = db, stores, saw
        accounts = shop.ACCOUNTS[own_shop]
        self._keys = {"tills": accounts, "safes": accounts, "posters": shop.POSTERS}

    @asynccontextmanager
    async def listening(self):
        products, sales = self._stores["products"], self._stores["sales"]
        async with products.live() as self._products, sales.live() as self._sales:
            for live in (self._products, self._sales):
                live.subscribe(self._hear)
            yield

    async def read(self):
        def by_key():
            return {
                name: [self._stores[name][key] for key in keys] for name, keys in self._keys.items()
            }

        self._saw("read", await self._db.transaction(by_key))

    def heard(self):
        return {"products": self._products.rows, "sales": self._sales.rows}

    def _hear(self, changes):
        rows = self.heard()
        self._saw("listener", rows, _pending(self._stores, rows))


def _pending(stores, rows):
    """The store and key of each row with a sum in it that shows a write that is not yet stored."""
    return [
        (name, row["id"])
        for name in shop.ADDED
        for row in rows.get(name, [])
        if stores[name].is_pending(row["id"])
    ]


READERS = {"eager": EagerReader, "on-demand": OnDemandReader}
