"""One SQLite connection, which one call at a time has, and what it last saw of the stores."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack

import msgspec

from localsync._names.paths import DatabasePaths
from localsync._operations.declaration import Declaration
from localsync._platform.locks import WriteLock
from localsync._storage import expiry, layout
from localsync._storage.connection import Connection, open_sqlite
from localsync._storage.files import is_busy
from localsync._storage.history import schema_version
from localsync._storage.replicated import summary
from localsync._storage.transaction import WriteTransaction
from localsync._storage.upkeep import Upkeep
from localsync._values.keys import Key, to_column
from localsync._values.records import Record

_BUSY_WAIT = 0.05  # seconds; SQLite's own waiting ignores Ctrl-C, so ours does the most of it


class Met(msgspec.Struct, frozen=True):
    """A store that has all that was `wanted` of it."""

    name: str
    wanted: layout.Store
    stored: layout.Store
    by_key: str
    """The statement that reads one of its rows."""


def open_connection(paths: DatabasePaths) -> Connection:
    return open_sqlite(paths.path, wait=_BUSY_WAIT, for_any_thread=True)


class Handle:
    def __init__(
        self,
        sql: Connection,
        paths: DatabasePaths,
        version: int | None,
        timeout: float,
        ring: Callable[[], None],
        check_intact: Callable[[], None],
    ) -> None:
        self.sql = sql
        self.paths = paths
        self.upkeep = Upkeep(paths.name, paths.path, version)
        self.schema: int | None = None
        """The schema version at which the next three were so. It moves with any change to them."""
        self.catalog: layout.Catalog = {}
        self.replicated: frozenset[str] = frozenset()
        self.met: dict[Declaration, Met] = {}
        self._cursors = sql.cursor(), sql.cursor()
        self._timeout = timeout
        self._ring = ring
        self._check_intact = check_intact
        self._lock: WriteLock | None = None
        self._transaction: WriteTransaction | None = None

    @property
    def transaction(self) -> WriteTransaction:
        """Each handle has a lock of its own, so threads take turns just as processes do."""
        if self._transaction is None:
            self._lock = WriteLock(self.paths.locks, self._timeout)
            self._transaction = WriteTransaction(self.sql, self._lock, self.upkeep, self._ring)
        return self._transaction

    @property
    def is_busy(self) -> bool:
        return self.sql.in_transaction or (self._lock is not None and self._lock.held)

    def row(self, met: Met, key: Key) -> tuple[bool, Record | None]:
        """One row, and whether its store is still as it was met, with nothing due."""
        version, rows = self._cursors
        # A statement with a row yet to give holds the snapshot, and costs less than BEGIN.
        version.execute("PRAGMA schema_version")
        try:
            column = key if type(key) is int else to_column(key)
            found = rows.execute(met.by_key, (column,)).fetchall()
            field = met.stored.rules.expires
            is_due = field and expiry.has_due(self.sql, met.name, field, time.time())
        finally:
            [(schema,)] = version.fetchall()
        return schema == self.schema and not is_due, Record(found[0][0]) if found else None

    def begin_reading(self) -> None:
        """If this raises, the caller must `abort`."""
        self.sql.execute("BEGIN")
        self.when_free(self.look)

    def begin_writing(self) -> None:
        """The same."""
        self.transaction.begin(self._check_intact)
        if self.upkeep.whole_at != self.schema:
            self.look()

    def look(self) -> None:
        """In a transaction. Raises `ConnectionClosedError` if a tool restored another version."""
        schema = schema_version(self.sql)
        if schema != self.schema:
            self.upkeep.check_version(self.sql)
            self.catalog = layout.read_catalog(self.sql)
            self.replicated = summary.replicated_stores(self.sql)
            self.met = {}
            self.schema = schema

    def when_free(self, read: Callable[[], None]) -> None:
        """A reader is locked out only while a connection recovers the WAL, as after a kill."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return read()
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise

    def abort(self) -> None:
        """Undo what is not committed, and release the write lock."""
        if self._transaction is None:
            self.sql.rollback()
        else:
            self._transaction.abort()

    def let_go(self) -> None:
        """Of all locks, whether or not it knows that it holds them. It can only be closed then."""
        with ExitStack() as stack:
            if self._lock is not None:
                stack.callback(self._lock.close)
            stack.callback(self.sql.rollback)
            for cursor in self._cursors:  # one with a row yet to give would outlast `close`
                stack.callback(cursor.close)

    def close(self) -> None:
        try:
            self.sql.close()
        finally:
            if self._lock is not None:
                self._lock.close()
