"""An ordinary connection, for a command that blocks.

Its event loop runs on another thread. So Ctrl-C works at any point, and a command that is stuck at
a prompt or a full pipe still closes when an upgrade or a delete asks it to.
"""

import asyncio
import signal
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import anyio
import click
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal

from localsync._api.database import Database
from localsync._api.opening import connect
from localsync._backends.sqlite.worker import Worker
from localsync._names.info import DatabaseInfo
from localsync._names.leases import connected_pids
from localsync._storage import scan
from localsync._storage.layout import Catalog
from localsync._values.keys import KeyFields

T = TypeVar("T")
Row: TypeAlias = dict[str, Any]

_LOOK_FOR_STORES_EVERY = 0.25


@contextmanager
def connected(name: str, folder: Path, *, create: bool = False) -> Iterator["Client"]:
    opening = connect(name, directory=folder, create=create)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(opening) as db:
        yield Client(portal, db)


class Client:
    def __init__(self, portal: BlockingPortal, db: Database) -> None:
        self._portal, self._db, self._replica = portal, db, db._replica
        self._reader: Worker | None = None
        self._news = asyncio.Event()

    def catalog(self) -> Catalog:
        return self._portal.call(lambda: dict(self._replica.catalog))

    def require(self, store: str) -> KeyFields:
        """The key fields of a store, which must exist."""
        if store not in (catalog := self.catalog()):
            raise click.ClickException(
                f"database {self._db.name!r} has no store {store!r}; "
                f"it has {', '.join(map(repr, catalog)) or 'none'}"
            )
        return catalog[store].key

    def info(self) -> DatabaseInfo:
        return self._portal.call(self._db.info)

    def pids(self) -> list[int]:
        return connected_pids(self._replica.link.place.locks)

    # Reading

    def read(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(connection, *args)`. Every call sees the snapshot of the first."""
        if self._reader is None:
            _, self._reader = self._portal.start_task(self._hold_snapshot)
        assert self._reader is not None
        result: T = self._portal.call(self._read, self._reader, function, args)
        return result

    def pages(self, store: str) -> Iterator[list[tuple[int, object, bytes]]]:
        after = None
        while page := self.read(scan.page_by_key, store, after):
            after = page[-1][0]
            yield page

    async def _hold_snapshot(self, task_status: TaskStatus[Worker]) -> None:
        def begin() -> sqlite3.Connection:
            return link.reading(reader).execute("BEGIN").connection

        self._replica.check_open()
        link = self._replica.link
        async with link.readers.lend() as reader:
            sql = await reader.run(begin)
            task_status.started(reader)
            try:
                await self._replica.closing.wait()  # and closing ends the transaction
            finally:
                sql.interrupt()

    async def _read(self, reader: Worker, function: Callable[..., T], args: tuple[Any, ...]) -> T:
        self._replica.check_open()
        try:
            return await reader.run(function, reader.sql, *args)
        finally:
            self._replica.check_open()

    def follow(self, only: str | None) -> Iterator[list[scan.Entry]]:
        """The changes since connecting, until the connection closes and this raises."""
        cursor = self._replica.link.head
        while True:
            cursor, entries = self._portal.call(self._entries_after, cursor, only)
            yield entries

    async def _entries_after(self, cursor: int, only: str | None) -> tuple[int, list[scan.Entry]]:
        """Listeners only tell when to look: they merge changes, and miss a new store's first."""
        replica = self._replica
        while replica.cursor == cursor and replica.reason is None:
            for name in replica.catalog.keys() - replica.stores.keys():
                if only in (None, name):
                    collection = self._db.collection(name, mode="on-demand")
                    collection._listen(lambda _: self._news.set(), committed=True, initial=False)
            self._news.clear()
            with anyio.move_on_after(_LOOK_FOR_STORES_EVERY):
                await self._news.wait()
        await self._db.refresh()
        return await replica.read(scan.entries_after, cursor, only)

    # Writing

    def write(self, store: str, key: KeyFields, rows: Iterable[Row], *, replace: bool) -> None:
        """Store rows, and close: a command's last act.

        Ctrl-C stops it only until the write is admitted, so that the outcome reported is true.
        """
        interrupted = threading.Event()

        def interrupt(*_: object) -> None:
            interrupted.set()
            self._replica.link.hurry()

        def until_interrupted() -> Iterator[Row]:
            for row in rows:
                if interrupted.is_set():
                    raise click.Abort
                yield row

        async def write() -> None:
            collection = self._db.collection(store, key=key, mode="on-demand")
            outcome = (collection.replace if replace else collection.put_many)(until_interrupted())
            await self._db.close()  # before the load could make the store without its rows
            await outcome

        signal.signal(signal.SIGINT, interrupt)
        self._portal.call(write)
