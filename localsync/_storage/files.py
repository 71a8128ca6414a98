"""The database's files as files: noticing that they are gone, emptying and replacing them.

Nothing here opens the database file itself. Closing such a descriptor would drop every lock that
SQLite holds on it in this process.
"""

import errno
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from localsync._platform import folders
from localsync._platform.faults import is_from_the_system
from localsync._platform.ownership import may_write
from localsync._storage.connection import denied_path, error_code, is_damage, open_sqlite

# They can keep SQLite from closing a database in order, but must not stand in a delete's way.
_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class Companions(NamedTuple):
    """The files that SQLite keeps beside a database."""

    wal: Path
    shm: Path
    journal: Path


def companions(path: Path) -> Companions:
    """They lie beside the real file, if the path is a link."""
    real = os.path.realpath(path)
    return Companions(Path(f"{real}-wal"), Path(f"{real}-shm"), Path(f"{real}-journal"))


def could_be_open(path: Path) -> bool:
    """Whether all the files are there that an open connection needs."""
    beside = companions(path)
    return os.path.exists(beside.wal) and os.path.exists(beside.shm) and size(path) > 0


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, it never takes a folder that it may not enter for an empty one."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def check_may_write(path: Path) -> None:
    """Refuse another user's database that this one may only read.

    SQLite would open it, and leave companions behind that its owner may not write.
    """
    if exists(path) and not may_write(path) and os.stat(path).st_uid != os.geteuid():
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


def size(path: Path) -> int:
    """The bytes in a file; 0 if there is none."""
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


def is_busy(error: BaseException) -> bool:
    """Whether another SQLite connection was in the way, so that trying again can succeed."""
    return error_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def is_past_use(path: Path, error: sqlite3.DatabaseError) -> bool:
    """Whether the file is too damaged for SQLite to change. A damaged header can pass for that of
    a later SQLite, whose files this one may only read, or not even that."""
    if error_code(error) == sqlite3.SQLITE_READONLY:
        return denied_path(path, error) is None
    return is_damage(error) or str(error) == "unsupported file format"


class Identity:
    """Which files stood at a database's paths when it was opened, and the lease of its opener."""

    def __init__(self, path: Path, lease: Path) -> None:
        beside = companions(path)
        # As `str`, since each commit looks at them, and a `Path` would be converted each time.
        self._database = str(path)
        self._lease = str(lease)
        self._folder = str(beside.wal.parent)
        self._database_inode = os.stat(path).st_ino
        self._inodes = {str(each): os.stat(each).st_ino for each in (beside.wal, beside.shm)}
        self._found_at: folders.Stamp | None = None
        """While the folder has this stamp, the companions are known to be there."""

    def intact(self, *, database_only: bool = False) -> bool:
        """Whether the same files stand there now. An emptied database counts as removed."""
        try:
            database = os.stat(self._database)
            if database.st_ino != self._database_inode or database.st_size == 0:
                return False
            if database_only:
                return True
            if not os.access(self._lease, os.F_OK):  # no name of a lease is used twice
                os.stat(self._lease)  # which tells a removal from any other fault
            stamp = folders.stamp(self._folder)
            return stamp == self._found_at or self._has_companions(stamp)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            if not is_from_the_system(error):
                raise
            return True  # no sign of a removal, and no reason to deny a commit that was made

    def _has_companions(self, stamp: folders.Stamp) -> bool:
        settled = folders.if_settled(stamp)
        if any(os.stat(path).st_ino != inode for path, inode in self._inodes.items()):
            return False
        self._found_at = settled
        return True


def remove_orphans(path: Path) -> None:
    """Remove the companions of a database file that is gone, so that a new one gets its own."""
    if not exists(path):
        for companion in companions(path):
            companion.unlink(missing_ok=True)


def put_in_place(finished: Path, path: Path) -> None:
    """Rename a file whose contents are on the disk, so that a power cut cannot undo that either."""
    os.replace(finished, path)
    with suppress(OSError):  # it is in place by now, and not every file system syncs a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def wipe(path: Path) -> bool:
    """Empty the file, and tell whether it held a database. Raises BUSY while any handle has it.

    The file stays. A plain connection that has not read yet cannot be detected, and if the file
    were unlinked under it, it would later destroy the WAL of the next database of this name.
    """
    if size(path) == 0:
        remove_orphans(path)
        return False
    # The connection must be fresh: one that has used the WAL would wait for its own lock.
    with closing(open_sqlite(path)) as sql:
        try:
            existed = lock_out_others(sql)
            sql.execute("PRAGMA journal_mode = OFF").fetchall()
        except sqlite3.DatabaseError as error:
            if not is_past_use(path, error) and error_code(error) not in _DISK_FAULTS:
                raise
            existed = True
        os.truncate(path, 0)
        beside = companions(path)
        with suppress(FileNotFoundError):
            os.truncate(beside.wal, 0)  # or closing would copy its pages back
        for companion in beside:
            companion.unlink(missing_ok=True)
    return existed


def lock_out_others(sql: sqlite3.Connection) -> bool:
    """Hold the file alone until `sql` closes, and tell whether it has tables."""
    sql.execute("PRAGMA writable_schema = ON")  # gets past a damaged schema
    sql.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
    sql.execute("BEGIN EXCLUSIVE")
    has_tables = _has_tables(sql)
    sql.rollback()
    return has_tables


def _has_tables(sql: sqlite3.Connection) -> bool:
    try:
        return bool(sql.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall())
    except sqlite3.DatabaseError:  # a damaged database is still one
        return True
