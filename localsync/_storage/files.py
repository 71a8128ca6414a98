"""The database's files as files: noticing that they are gone, and emptying them.

Nothing here opens the database file itself. Closing such a descriptor would drop every lock that
SQLite holds on it in this process.
"""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from localsync._storage.connection import error_code, open_sqlite

# What can keep SQLite from closing a database in order. None of it must stand in a delete's way.
_BROKEN = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def companions(path: Path) -> list[Path]:
    """SQLite keeps these beside the real file, if the path is a link."""
    return [Path(os.path.realpath(path) + suffix) for suffix in ("-wal", "-shm", "-journal")]


def could_be_open(path: Path) -> bool:
    """Whether all the files are there that an open connection needs."""
    return all(map(os.path.exists, companions(path)[:2])) and size(path) > 0


def size(path: Path) -> int:
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


def is_busy(error: BaseException) -> bool:
    return error_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


class Identity:
    """Which files stood at a database's paths, and at some others, when it was opened."""

    def __init__(self, path: Path, others: Iterable[Path]) -> None:
        paths = [path, *companions(path)[:2], *others]
        self._inodes = [(str(each), os.stat(each).st_ino) for each in paths]

    def intact(self, *, database_only: bool = False) -> bool:
        try:
            for path, inode in self._inodes:
                found = os.stat(path)
                if found.st_ino != inode or (path is self._inodes[0][0] and not found.st_size):
                    return False
                if database_only:
                    break
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError:  # no sign of a removal, and no reason to deny a commit that was made
            pass
        return True


def remove_orphans(path: Path) -> None:
    """Remove the companions of a database file that is gone, so that a new one gets its own."""
    if not path.exists():
        for companion in companions(path):
            companion.unlink(missing_ok=True)


def wipe(path: Path) -> bool:
    """Empty the file, and tell whether it held a database. Raises BUSY while any handle has it.

    The file stays. A plain connection that has not read yet cannot be detected, and if the file
    were unlinked under it, it would later destroy the WAL of the next database of this name.
    """
    if not size(path):
        remove_orphans(path)
        return False
    # The connection must be fresh: one that has used the WAL would wait for its own lock.
    with closing(open_sqlite(path)) as sql:
        try:
            sql.execute("PRAGMA writable_schema = ON")  # gets past a damaged schema
            sql.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
            sql.execute("BEGIN EXCLUSIVE")
            existed = _has_tables(sql)
            sql.rollback()
            sql.execute("PRAGMA journal_mode = OFF").fetchall()
        except sqlite3.DatabaseError as error:
            if error_code(error) not in _BROKEN:
                raise
            existed = True
        os.truncate(path, 0)
        for companion in companions(path):
            with suppress(FileNotFoundError):
                if companion.name.endswith("-wal"):
                    os.truncate(companion, 0)  # or closing would copy its pages back
                companion.unlink()
    return existed


def _has_tables(sql: sqlite3.Connection) -> bool:
    try:
        return bool(sql.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall())
    except sqlite3.DatabaseError:
        return True
