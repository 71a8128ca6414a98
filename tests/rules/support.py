"""One way to use every kind of collection, so that one set of tests runs on them all."""

import asyncio
import inspect
import threading
from contextlib import AsyncExitStack

import pytest

import localsync
from localsync import blocking
from tests.connections.support import raw
from tests.gates import answered, table

ASYNCIO_FILES = ["eager", "on-demand"]
FILES = [*ASYNCIO_FILES, "blocking"]
OWN_ROWS = [*FILES, "memory"]
ASYNCIO = [*ASYNCIO_FILES, "memory", "source"]
KINDS = [*OWN_ROWS, "source"]

START = 1_800_000_000
"""The Unix time at which the `clock` stands."""


def on(kinds):
    """Run a test on only these kinds of `site`."""
    return pytest.mark.parametrize("kind", kinds)


class Site(AsyncExitStack):
    """A program's collections, of one kind."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.db = None

    async def connect(self, **options):
        """Anew, as a program that has just started."""
        await self.aclose()
        if self.kind == "blocking":
            self.db = await call(blocking.connect, "app", durability="normal", **options)
            self.push_async_callback(call, self.db.close)
        elif self.kind in FILES:
            self.db = await localsync.connect("app", durability="normal", **options)
            self.push_async_callback(self.db.close)

    async def name(self, store="users", **options):
        """Ask for a collection, and do not use it yet."""
        if self.kind == "blocking":
            return OffTheLoop(await call(self.db.collection, store, **options))
        if self.kind in FILES:
            return self.db.collection(store, mode=self.kind, **options)
        if self.kind == "source":
            self.server = Server(options.pop("on_write", None))
            options |= {"source": self.server.feed, "on_write": self.server.take}
        rows = localsync.memory_collection(store, **options)
        self.push_async_callback(rows.close)
        return rows

    async def open(self, store="users", **options):
        rows = await self.name(store, **options)
        await self.use(rows)
        return rows

    async def use(self, rows):
        await (rows.get(0) if self.kind == "blocking" else rows.preload())

    async def transaction(self, function):
        if self.kind != "blocking":
            return await self.db.transaction(function)
        return await call(self._in_block, function)

    def _in_block(self, function):
        with self.db.transaction():
            return function()

    async def update_all(self, query, edit):
        """`query` comes from a collection's `where`."""
        return await (call(query.update, edit) if self.kind == "blocking" else query.update(edit))

    async def until_gone(self, rows, key):
        """A blocking program has nothing to wait for."""
        if self.kind == "blocking":
            assert await rows.get(key) is None
            return
        async with rows.changes(committed=True) as stream:
            while await rows.fetch(key) is not None:
                await answered(anext(stream), f"the wait for row {key!r} to go")


call = asyncio.to_thread


class OffTheLoop:
    """A blocking collection whose calls are awaited, except in a transaction's own thread."""

    def __init__(self, rows):
        self._rows = rows
        self.where = rows.where

    def __getattr__(self, name):
        def method(*args, **options):
            real = getattr(self._rows, name)
            if threading.current_thread() is threading.main_thread():
                return call(real, *args, **options)
            return real(*args, **options)

        return method


class Server:
    """A source that sends back each write, once `review` has let it pass."""

    def __init__(self, review=None):
        self._review = review

    async def feed(self, sync):
        self.sync = sync
        sync.mark_ready()

    async def take(self, proposal):
        if self._review is not None:
            await self._review(proposal)
        with self.sync.batch() as batch:
            for change in proposal.changes:
                if change.row is None:
                    batch.delete(change.key)
                else:
                    batch.put(change.row)


async def failure(function, *args, **options):
    """The error that a call raises, at once or through its await, or None."""
    try:
        result = function(*args, **options)
        if inspect.isawaitable(result):
            await result
    except Exception as error:
        return error
    return None


async def is_clash(function, *args, **options):
    error = await failure(function, *args, **options)
    if error is not None and not isinstance(error, localsync.UniqueError):
        raise error
    return error is not None


async def stored(rows):
    return table(*await rows.export())


async def emails(rows):
    return {row["id"]: row.get("email") for row in await rows.export()}


def user(key, email):
    return {"id": key, "email": email}


def users_of(**by_key):
    return [user(key, email) for key, email in by_key.items()]


def drop(path, kind, pattern):
    """Parts of the file's schema, as a plain tool would."""
    query = "SELECT name FROM sqlite_master WHERE type = ? AND name GLOB ?"
    names = raw(path, query, kind, pattern)
    assert names
    for (name,) in names:
        raw(path, f"DROP {kind} {name}")
