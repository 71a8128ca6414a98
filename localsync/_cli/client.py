"""An ordinary connection, for a command that blocks.

Its event loop runs on another thread. So Ctrl-C works at any point, and a command that is stuck at
a prompt or a full pipe still closes when an upgrade or a delete asks it to.
"""

import asyncio
import concurrent.futures
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import click
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal, start_blocking_portal

from localsync._api.connecting import Connecting
from localsync._api.database import Database
from localsync._backends.sqlite.backend import Snapshot, SqliteBackend
from localsync._backends.sqlite.discarding import discard_unused
from localsync._backends.sqlite.opening import open_database
from localsync._errors import LocalSyncError, LockTimeoutError
from localsync._names.info import DatabaseInfo
from localsync._names.leases import connected_pids, has_leader
from localsync._names.options import OpenOptions
from localsync._names.paths import locate
from localsync._storage import scan
from localsync._storage.importing import Import
from localsync._storage.layout import Catalog
from localsync._storage.spool import Spool
from localsync._values.keys import KeyFields

T = TypeVar("T")

PATIENCE = 30.0
"""The seconds for which a command waits for a lock."""

_BAR_INTERVAL = 0.1  # seconds


@contextmanager
def connected(
    name: str, folder: Path, *, create: bool = False, timeout: float = PATIENCE
) -> Iterator["Client"]:
    paths = locate(name, folder)
    options = OpenOptions(paths, version=None, create=create, durability="full", timeout=timeout)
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
        yield Client(portal, db, backend)


def discard_if_unused(name: str, folder: Path) -> None:
    """After a failure, which matters more than one in tidying up."""
    with suppress(LocalSyncError):
        asyncio.run(discard_unused(locate(name, folder)))


class Client:
    def __init__(self, portal: BlockingPortal, db: Database, backend: SqliteBackend) -> None:
        self._portal = portal
        self._db = db
        self._backend = backend
        self._snapshot: Snapshot | None = None
        self.version = db.version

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
        return connected_pids(self._backend.handles.paths.locks)

    def has_leader(self) -> bool:
        """Whether some process is talking to the database's remote."""
        return has_leader(self._backend.handles.paths.locks)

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

    def repair(self, *, indexes: bool) -> None:
        """Put back missing triggers, and rebuild the `indexes`, under the write lock."""
        backend = self._backend
        self._portal.call(backend.reads.guarded, lambda: backend.handles.mend(indexes=indexes))

    def write(
        self,
        store: str,
        key: KeyFields,
        rows: Spool | tuple[()],
        *,
        replace: bool,
        numbered: bool = False,
        advance: Callable[[int], None] = lambda rows: None,
    ) -> None:
        """Store rows, and close: a command's last act.

        Ctrl-C undoes it between two pages, and is never raised here, so that the outcome reported
        is true. The bar is drawn from this thread, as a stopped terminal must not keep the lock.
        """
        interrupted = threading.Event()
        stored = 0

        def interrupt(*_: object) -> None:
            interrupted.set()
            self._backend.hurry()

        def on_page(count: int) -> None:
            nonlocal stored
            stored += count
            if interrupted.is_set():
                raise click.Abort

        async def write() -> None:
            await self._backend.import_rows(
                Import(store, key, on_page, rows, len(rows), replace=replace, numbered=numbered)
            )
            await self._db.close()

        signal.signal(signal.SIGINT, interrupt)
        writing = self._portal.start_task_soon(write)
        shown = 0
        while concurrent.futures.wait([writing], _BAR_INTERVAL).not_done:
            step = stored - shown
            advance(step)
            shown += step
        if interrupted.is_set() and isinstance(writing.exception(), LockTimeoutError):
            raise click.Abort
        writing.result()
