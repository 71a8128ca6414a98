"""An ordinary connection, for a command that blocks.

Its event loop runs on another thread. So Ctrl-C works at any point, and a command that is stuck at
a prompt or a full pipe still closes when an upgrade or a delete asks it to.
"""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import click
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal

from localsync._api.connecting import Connecting
from localsync._api.database import Database
from localsync._backends.sqlite.backend import Snapshot, SqliteBackend
from localsync._backends.sqlite.opening import open_database
from localsync._names.info import DatabaseInfo
from localsync._names.leases import connected_pids
from localsync._names.opening import OpenOptions
from localsync._names.paths import DatabasePaths, locate
from localsync._storage import scan
from localsync._storage.layout import Catalog
from localsync._values.keys import KeyFields

T = TypeVar("T")
Row: TypeAlias = dict[str, Any]


@contextmanager
def connected(name: str, folder: Path, *, create: bool = False) -> Iterator["Client"]:
    paths = locate(name, folder)
    options = OpenOptions(paths, version=None, create=create, durability="full", timeout=30.0)
    backend: SqliteBackend

    async def connect() -> Database:
        nonlocal backend
        handles, version = await open_database(options, None)
        backend = SqliteBackend(handles)
        return Database(backend, version)

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Connecting(connect)) as db,
    ):
        yield Client(portal, paths, db, backend)


class Client:
    def __init__(
        self, portal: BlockingPortal, paths: DatabasePaths, db: Database, backend: SqliteBackend
    ) -> None:
        self._portal = portal
        self._paths = paths
        self._db = db
        self._backend = backend
        self._snapshot: Snapshot | None = None

    def catalog(self) -> Catalog:
        return self._portal.call(self._backend.catalog)

    def require(self, store: str) -> KeyFields:
        """The key fields of a store, which must exist."""
        catalog = self.catalog()
        if store not in catalog:
            raise click.ClickException(
                f"database {self._db.name!r} has no store {store!r}; "
                f"it has {', '.join(map(repr, catalog)) or 'none'}"
            )
        return catalog[store].key

    def info(self) -> DatabaseInfo:
        return self._portal.call(self._db.info)

    def pids(self) -> list[int]:
        return connected_pids(self._paths.locks)

    # Reading

    def read(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(connection, *args)`. Every call sees the snapshot of the first."""
        if self._snapshot is None:
            _, self._snapshot = self._portal.start_task(self._hold_snapshot)
        assert self._snapshot is not None
        result: T = self._portal.call(self._snapshot, function, *args)
        return result

    def pages(self, store: str) -> Iterator[list[tuple[int, object, bytes]]]:
        after = None
        while page := self.read(scan.page_by_key, store, after):
            after = page[-1][0]
            yield page

    async def _hold_snapshot(self, task_status: TaskStatus[Snapshot]) -> None:
        await self._backend.lend_snapshot(task_status.started)

    def follow(self, only: str | None) -> Iterator[list[scan.Entry]]:
        """The changes since connecting, until the connection closes and this raises."""
        changes = self._backend.follow_log(scan.entries_after, only)
        while True:
            yield self._portal.call(changes.__anext__)

    # Writing

    def write(self, store: str, key: KeyFields, rows: Iterable[Row], *, replace: bool) -> None:
        """Store rows, and close: a command's last act.

        Ctrl-C stops it only until the write is admitted, so that the outcome reported is true.
        """
        interrupted = threading.Event()

        def interrupt(*_: object) -> None:
            interrupted.set()
            self._backend.hurry()

        def until_interrupted() -> Iterator[Row]:
            for row in rows:
                if interrupted.is_set():
                    raise click.Abort
                yield row

        async def write() -> None:
            collection = self._db.collection(store, key=key, mode="on-demand")
            store_rows = collection.replace if replace else collection.put_many
            outcome = store_rows(until_interrupted())
            await self._db.close()  # before the load could make the store without its rows
            await outcome

        signal.signal(signal.SIGINT, interrupt)
        self._portal.call(write)
