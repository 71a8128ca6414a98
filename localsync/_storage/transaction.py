"""The write transaction of one connection: under our write lock, on a file that lacks nothing."""

import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

from localsync._log import log
from localsync._platform.locks import Wait, WriteLock
from localsync._storage import expiry, repair, unique
from localsync._storage.connection import Connection
from localsync._storage.files import is_busy
from localsync._storage.log import head
from localsync._storage.upkeep import Upkeep

T = TypeVar("T")

_PAUSE = 0.002  # seconds between tries, while a plain tool has SQLite's lock


class WriteTransaction:
    """Its methods block. After any of them has raised, the caller must `abort`."""

    def __init__(
        self, sql: Connection, lock: WriteLock, upkeep: Upkeep, ring: Callable[[], None]
    ) -> None:
        """`ring` tells the connections of what it commits apart."""
        self._sql = sql
        self._lock = lock
        self._upkeep = upkeep
        self._ring = ring

    @property
    def has_lock(self) -> bool:
        return self._lock.held

    def begin(self, check_intact: Callable[[], None]) -> None:
        """Take the write lock, unless it was kept for this. Files may go during the wait."""
        if not self._lock.held:
            self._lock.acquire()
            check_intact()
            self._begin_in_sqlite()

    def attempt(self, write: Callable[[], T]) -> T:
        """Call a function that makes all the transaction's writes; again, if an index was stale."""
        try:
            return write()
        except sqlite3.DatabaseError as error:
            if not repair.is_stale_index(error):
                raise
        log.warning("rebuilding the indexes of %r, as one is stale", self._upkeep.name)
        self._sql.rollback()
        self._begin_in_sqlite()
        self.rebuild_indexes(announce=False)
        return write()

    def commit(self) -> None:
        """Unless the rows break a unique rule. The write lock is still held afterwards."""
        unique.judge(self._sql)
        self._sql.execute("COMMIT")  # `commit()` would have SQLite parse the statement each time

    def carry_out(self, change: Callable[[sqlite3.Connection], T]) -> tuple[T, bool]:
        """Commit a change that is no batch. Give its result, and whether it logged anything."""

        def run() -> tuple[T, bool]:
            before = head(self._sql)
            return change(self._sql), head(self._sql) != before

        result = self.attempt(run)
        self.commit()
        return result

    def expire(self, store: str, field: str) -> None:
        """Before anything else is written: delete the rows that are due, in commits apart."""
        now = time.time()
        while self.attempt(lambda: expiry.delete_due(self._sql, store, field, now)):
            self._commit_apart()
            self._begin_in_sqlite()

    def rebuild_indexes(self, *, announce: bool) -> None:
        repair.rebuild_indexes(self._sql, announce=announce)
        self._commit_apart()
        self._begin_in_sqlite()

    def abort(self) -> None:
        """Undo what is not committed, and release the write lock."""
        try:
            if self._sql.in_transaction:
                self._sql.rollback()
        finally:
            self._lock.release()

    def _begin_in_sqlite(self) -> None:
        self._take_sqlites_lock()
        while self._upkeep.mend(self._sql):
            self._commit_apart()
            self._take_sqlites_lock()

    def _take_sqlites_lock(self) -> None:
        wait = None
        while True:
            try:
                self._sql.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                wait = wait or Wait(self._lock)
                if not wait.pause(_PAUSE):
                    raise self._lock.timed_out(None) from error

    def _commit_apart(self) -> None:
        """Apart from any batch: its news will tell of this, and it may yet be rolled back."""
        self.commit()
        self._ring()
