"""Rows that wait on disk for their commit, so that any number of them fit in little memory."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from localsync._storage import tables
from localsync._storage.connection import storage_error
from localsync._storage.importing import PAGE_ROWS
from localsync._values.keys import Key, to_column
from localsync._values.records import Record

# Nothing in it outlives the process, so it needs no journal, and is never committed.
_SET_UP = """
PRAGMA journal_mode = OFF;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA synchronous = OFF;
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -16384;
BEGIN;
CREATE TABLE rows (key PRIMARY KEY, value BLOB);
"""


class Spool:
    """The last row given for each key. One thread at a time may use it."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def put(self, key: Key, text: bytes) -> bool:
        """Keep a row's text, and tell whether its key is new."""
        row = to_column(key), text
        if self._sql.execute("INSERT OR IGNORE INTO rows VALUES (?, ?)", row).rowcount:
            self._count += 1
            return True
        self._sql.execute("UPDATE rows SET value = ? WHERE key = ?", row[::-1])
        return False

    def __iter__(self) -> Iterator[dict[Key, Record]]:
        """Pages of rows. They come in key order, which a store takes in fastest."""
        rows = self._sql.execute("SELECT key, value FROM rows ORDER BY key")
        while True:
            page, _ = tables.take(rows, PAGE_ROWS, tables.PAGE_BYTES)
            if not page:
                return
            yield tables.records(page)


@contextmanager
def spool_beside(database: Path) -> Iterator[Spool]:
    """A spool in a file with no name, so that even a kill leaves nothing behind.

    It makes no folder, and needs no temporary one, which may be missing or be kept in memory.
    """
    real = Path(os.path.realpath(database))  # a link's own folder may be read-only, or small
    folder = next(parent for parent in real.parents if os.path.exists(parent))
    try:
        with closing(_open_unnamed(folder)) as sql:
            sql.executescript(_SET_UP)
            yield Spool(sql)
    except sqlite3.Error as error:
        raise storage_error(folder, error) from error


def _open_unnamed(folder: Path) -> sqlite3.Connection:
    """SQLite opens only by name, so the file has one for that moment."""
    try:
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".localsync-") as file:
            return sqlite3.connect(file.name, isolation_level=None, check_same_thread=False)
    except OSError as error:
        raise storage_error(folder, error) from error
