"""A backend's own sessions, and the simplest of machines."""

import asyncio
import re
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg.rows import dict_row

from localsync import RemoteBlockedError
from localsync.postgres import Postgres
from localsync.replication import Patch, Pull
from tests.gates import PATIENCE
from tests.replication.conformance import Writer, push_all

ITEMS = "CREATE TABLE items (id int PRIMARY KEY, shop int, name text, stock int NOT NULL DEFAULT 0)"
PARTITIONED_ITEMS = f"""
    {ITEMS} PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF items FOR VALUES FROM (MINVALUE) TO (100);
    CREATE TABLE high (stock int NOT NULL DEFAULT 0, name text, shop int, id int PRIMARY KEY);
    ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (100) TO (1000);
"""


class Session:
    """A connection of the backend's. Call it with SQL, for the rows of the last statement."""

    def __init__(self, connection):
        self.connection = connection

    async def __call__(self, statement, *values):
        cursor = await self.connection.execute(statement, values or None)
        while cursor.nextset():
            pass
        return await cursor.fetchall() if cursor.description else None

    async def value(self, statement, *values):
        [row] = await self(statement, *values)
        [value] = row.values()
        return value

    async def rows(self, table="items", where="true"):
        """By id."""
        return {row["id"]: row for row in await self(f"SELECT * FROM {table} WHERE {where}")}

    async def until(self, condition):
        """Return once something is true on the server, which has no event to wait for."""
        async with asyncio.timeout(PATIENCE):
            while not await self.value(f"SELECT {condition}"):
                await asyncio.sleep(0.005)

    async def until_waiting(self, sessions=1):
        """Return once so many sessions of this database wait for a lock."""
        await self.until(
            f"count(*) = {sessions} FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )


@asynccontextmanager
async def session(url):
    connecting = psycopg.AsyncConnection.connect(
        url, autocommit=True, row_factory=dict_row, cursor_factory=psycopg.AsyncRawCursor
    )
    connection = await connecting
    try:
        yield Session(connection)
    finally:
        await connection.close()


class Site:
    """One database: `sql` is a session of the backend's, and `server` is localsync's way in."""

    def __init__(self, stack, url, direct_url):
        self._stack, self.url, self.direct_url = stack, url, direct_url

    async def session(self, url=None):
        return await self._stack.enter_async_context(session(url or self.direct_url))

    async def connect(self, url=None, **options):
        server = Postgres(url or self.url, **{"watch": 0.01} | options)
        return await self._stack.enter_async_context(server)

    async def install(self, statements, *tables, **options):
        await self.sql(statements)
        await self.server.install(tables, **options)


@asynccontextmanager
async def opened_site(url, direct_url=None):
    async with AsyncExitStack() as stack:
        site = Site(stack, url, direct_url or url)
        site.sql, site.server = await site.session(), await site.connect()
        yield site


class Machine:
    """Pushes patches, and applies pages by the rules. Its stores are given as `store=key`."""

    def __init__(self, remote, **stores):
        self.remote = remote
        self.stores = stores or {"items": "id"}
        self.cursor = None
        self.rows = {store: {} for store in self.stores}
        self.write = Writer()

    @property
    def items(self):
        return self.rows["items"]

    def request(self):
        return Pull(stores=self.stores, cursor=self.cursor, writers=[self.write.secret])

    async def take_page(self):
        page = await self.remote.pull(self.request())
        for store, fields in self.stores.items():
            is_reset = self.cursor is None or store in page.reset
            rows = {} if is_reset else dict(self.rows[store])
            for key in page.removed.get(store, ()):
                rows.pop(key, None)
            self.rows[store] = rows | {_key(row, fields): row for row in page.rows.get(store, ())}
        self.cursor = page.cursor
        return page

    async def pull(self):
        """The pages, up to the first with no more."""
        pages = [await self.take_page()]
        while pages[-1].more:
            assert len(pages) < 100, "the pull does not end"
            pages.append(await self.take_page())
        return pages

    async def reloaded(self):
        """Pull, and say which stores were loaded afresh."""
        return {store for page in await self.pull() for store in page.reset}

    async def push(self, *mutations):
        return await push_all(self.remote, *mutations)

    async def decide(self, *patches):
        """The answer to a new mutation."""
        [answer] = await self.push(self.write(*patches))
        return answer

    async def code(self, *patches):
        answer = await self.decide(*patches)
        return None if answer is None else answer.code


async def loaded(remote, **stores):
    machine = Machine(remote, **stores)
    await machine.pull()
    return machine


def _key(row, fields):
    return row[fields] if isinstance(fields, str) else tuple(row[name] for name in fields)


def insert(key, /, *, store="items", checked=True, **fields):
    return Patch(store=store, key=key, kind="insert", checked=checked, set={"id": key} | fields)


def put(key, /, *, store="items", **fields):
    return Patch(store=store, key=key, kind="put", set={"id": key} | fields)


async def blocked(awaitable, match):
    with pytest.raises(RemoteBlockedError, match=match) as caught:
        await awaitable
    return caught.value


def grants_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/postgres.md").read_text("utf-8")
    return re.findall(r"(?m)^GRANT .*;$", manual)


async def grant_as_the_manual_says(site, role, grants=None):
    """For the table `items`."""
    for grant in grants or grants_in_the_manual():
        await site.sql(grant.replace("products, sales", "items").replace("TO app", f"TO {role}"))
