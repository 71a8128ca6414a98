"""Each kind of server behind one face: a remote, and the backend's own way to its rows.

All have the same stores. A row that the backend writes has every column, so that it comes back
alike from all of them.
"""

from contextlib import asynccontextmanager

import psycopg
import pytest
from psycopg import sql
from psycopg.rows import dict_row

from localsync.replication import MemoryRemote

SHOP, OTHER_SHOP = 7, 8
KEYS = {"items": "id", "seats": ("hall", "number"), "sales": "id"}
FIELDS = ("name", "note", "stock", "price", "stamp")
"""Those of every store, besides its key and `shop`."""

KINDS = [
    "memory",
    pytest.param("postgres", marks=pytest.mark.postgres),
    pytest.param("scoped", marks=pytest.mark.postgres),
]

_COLUMNS = "shop int NOT NULL, name text, note text, stock bigint, price numeric, stamp bigint"
_TABLES = f"""
    CREATE TABLE items (id bigint PRIMARY KEY, {_COLUMNS});
    CREATE TABLE seats (hall text, number int, {_COLUMNS}, PRIMARY KEY (hall, number));
    CREATE TABLE sales (id uuid PRIMARY KEY, {_COLUMNS});
"""


def key_columns(store, key):
    fields = KEYS[store]
    return {fields: key} if isinstance(fields, str) else dict(zip(fields, key, strict=True))


def key_of(store, row):
    fields = KEYS[store]
    return row[fields] if isinstance(fields, str) else tuple(row[name] for name in fields)


def whole_row(store, key, **fields):
    return key_columns(store, key) | {"shop": SHOP} | dict.fromkeys(FIELDS) | fields


class MemoryServer:
    columns = ()
    """The fields that every row has, as None if nothing else."""

    def __init__(self, review=None):
        self.remote = MemoryRemote(review=review)

    async def commit(self, changes):
        """One transaction of the backend's: (store, key) -> the row, or None to delete it."""
        for (store, key), row in changes.items():
            if row is None:
                self.remote.delete(store, key)
            else:
                self.remote.put(store, row, key=KEYS[store])

    async def rows(self):
        """(store, key) -> row, for all that the remote can see."""
        stores = self.remote.rows
        return {(store, key): row for store in stores for key, row in stores[store].items()}


class PostgresServer:
    columns = FIELDS

    def __init__(self, remote, session):
        self.remote = remote
        self.session = session
        """The backend's connection, for one task at a time."""

    async def commit(self, changes):
        async with self.session.transaction(), self.session.pipeline():
            for (store, key), row in changes.items():
                if row is None:
                    await self._delete(store, key_columns(store, key))
                else:
                    await self._put(store, key_columns(store, key), dict.fromkeys(FIELDS) | row)

    async def rows(self):
        rows = {}
        for store in KEYS:
            statement = sql.SQL("SELECT * FROM {} WHERE shop = %s").format(sql.Identifier(store))
            cursor = await self.session.execute(statement, [SHOP])
            rows |= {(store, key_of(store, row)): row for row in await cursor.fetchall()}
        return rows

    async def _delete(self, store, key):
        statement = sql.SQL("DELETE FROM {} WHERE ({}) = ({})")
        await self.session.execute(statement.format(sql.Identifier(store), *_lists(key)), key)

    async def _put(self, store, key, row):
        statement = sql.SQL(
            "INSERT INTO {0} ({1}) VALUES ({2}) ON CONFLICT ({3}) DO UPDATE SET ({1}) = ({2})"
        )
        key_names, _ = _lists(key)
        parts = [sql.Identifier(store), *_lists(row), key_names]
        await self.session.execute(statement.format(*parts), row)


def _lists(values):
    """The names of some columns, and a placeholder for each."""
    comma = sql.SQL(", ")
    return comma.join(map(sql.Identifier, values)), comma.join(map(sql.Placeholder, values))


def urls_for(kind, request):
    """What `serving` needs for a kind of server. Only a synchronous fixture can ask for them."""
    if kind == "memory":
        return None
    return request.getfixturevalue("postgres_url"), request.getfixturevalue("direct_url")


@asynccontextmanager
async def serving(kind, urls, *, review=None, empty=True):
    """A server of one kind. Without `empty`, it is the one that an earlier call left there."""
    if kind == "memory":
        yield MemoryServer(review)
        return

    from localsync.postgres import Postgres

    url, direct_url = urls
    connecting = psycopg.AsyncConnection.connect(direct_url, autocommit=True, row_factory=dict_row)
    async with await connecting as session, Postgres(url, watch=0.02) as postgres:
        if kind == "scoped":
            remote = postgres.scoped({"shop": SHOP}, review=review)
        else:  # only `scoped` takes a review, and these tables have no scope
            remote = postgres if review is None else postgres.scoped({}, review=review)
        server = PostgresServer(remote, session)
        if empty:
            await _make_tables(server, postgres, scoped=kind == "scoped")
        yield server


async def _make_tables(server, postgres, *, scoped):
    from localsync.postgres import Table

    cursor = await server.session.execute("SELECT to_regclass('items') AS items")
    if (await cursor.fetchone())["items"] is None:
        await server.session.execute(_TABLES)
        options = {"scope": "shop"} if scoped else {"allow": ["insert", "update", "delete"]}
        await postgres.install([Table(store, **options) for store in KEYS])
    else:
        await server.session.execute("DELETE FROM items; DELETE FROM seats; DELETE FROM sales")
    if scoped:  # a row that must never show
        await server.commit({("items", -1): whole_row("items", -1, shop=OTHER_SHOP)})
