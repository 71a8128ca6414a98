"""Copying a database page by page: out to a backup, and from one back in.

A copy is made in a private file, and is checked there before anything depends on it.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from localsync._errors import LocalSyncError, LockTimeoutError, StorageError
from localsync._platform import shield
from localsync._platform.ownership import may_write
from localsync._storage import files, layout, repair
from localsync._storage.connection import open_sqlite, snapshot
from localsync._storage.history import schema_version
from localsync._storage.stores import damage

_PAGES_AT_ONCE = 1024
_INSTRUCTIONS_AT_ONCE = 100_000
_PAUSE = 0.005  # seconds

_CHECKPOINTS = shield.Bytes(123, 1)
"""The first read lock in the `-shm` file, which a checkpoint must have exclusively."""


class GivenUp(LocalSyncError):
    """A copy was no longer wanted. Its caller has a better error to raise."""


def write_backup(
    source: sqlite3.Connection, database: Path, copy: Path, is_given_up: Callable[[], bool]
) -> None:
    """Fill an empty file from one snapshot. It has no WAL, so one file is all of it."""

    def between_steps(*_: int) -> None:
        if is_given_up():
            raise GivenUp

    with closing(_open_private(copy)) as sql:
        with _lasting_snapshot(source, database, between_steps):
            source.backup(sql, pages=_PAGES_AT_ONCE, progress=between_steps)
        sql.execute("PRAGMA journal_mode = OFF").fetchall()
        # Pages are copied unread, and a damaged copy must not take the place of a good backup.
        sql.set_progress_handler(is_given_up, _INSTRUCTIONS_AT_ONCE)
        try:
            _check(sql, "quick_check")
        finally:
            between_steps()


@contextmanager
def _lasting_snapshot(
    sql: sqlite3.Connection, database: Path, between_tries: Callable[[], None]
) -> Iterator[None]:
    """In place of the connection's snapshot, one that outlasts the program's reading of `-shm`.

    That drops SQLite's lock on the snapshot, and a checkpoint could then change pages under the
    copy. So checkpoints are kept out by a lock of our own, from before the snapshot begins.
    """
    sql.rollback()
    [(milliseconds,)] = sql.execute("PRAGMA busy_timeout")  # the connection's `timeout`
    deadline = time.monotonic() + milliseconds / 1000
    while True:
        with shield.sharing(files.companions(database).shm, _CHECKPOINTS) as is_held:
            if is_held:
                with snapshot(sql):
                    schema_version(sql)  # a snapshot begins with its first read
                    yield
                return
        between_tries()
        if time.monotonic() >= deadline:
            raise LockTimeoutError(
                f"waited {milliseconds / 1000:g} s for another process's checkpoint of {database}; "
                "no backup was written, so try again, or raise timeout="
            )
        time.sleep(_PAUSE)


def read_backup(backup: Path, copy: Path) -> None:
    """Fill an empty file with a backup, as a sound database that is ready for use."""
    with closing(_open_private(copy)) as sql:
        with closing(open_backup(backup)) as source, snapshot(source):
            schema_version(source)  # this raises BUSY, where `backup` would wait for ever
            source.backup(sql)
        sql.execute("PRAGMA journal_mode = OFF").fetchall()
        sql.execute("BEGIN")
        _make_sound(sql, backup)
        sql.commit()
        sql.execute("PRAGMA journal_mode = WAL").fetchall()


def overwrite(path: Path, copy: Path) -> None:
    """Make the database what `copy` holds, or leave it. Raises BUSY while any handle has it.

    It is one transaction in the same file, for the reason that `files.wipe` gives. Only a file too
    damaged for that is replaced by another.
    """
    try:
        # The connection must be fresh: one that has used the WAL would wait for its own lock.
        with closing(open_sqlite(path)) as sql:
            files.lock_out_others(sql)
            # Unlike a WAL, a journal lets the size of the pages change.
            sql.execute("PRAGMA journal_mode = DELETE").fetchall()
            _sync_fully(sql)
            with closing(open_sqlite(copy, options="immutable=1")) as source:
                source.backup(sql)
    except sqlite3.DatabaseError as error:
        if not files.is_past_use(path, error):
            raise
        for companion in files.companions(path):
            companion.unlink(missing_ok=True)
        files.put_in_place(copy, Path(os.path.realpath(path)))


def _open_private(copy: Path) -> sqlite3.Connection:
    """With no locks and no shared memory, which a backup's file system may lack."""
    sql = open_sqlite(copy, options="mode=rw&vfs=unix-none")
    try:
        sql.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
        sql.execute("PRAGMA journal_mode = OFF").fetchall()
        _sync_fully(sql)
    except BaseException:
        sql.close()
        raise
    return sql


def _sync_fully(sql: sqlite3.Connection) -> None:
    sql.execute("PRAGMA synchronous = FULL")
    sql.execute("PRAGMA fullfsync = ON")


def open_backup(backup: Path) -> sqlite3.Connection:
    """So that it is read with any WAL that was copied beside it, and nothing is left behind."""
    beside = files.companions(backup)
    if files.exists(beside.wal) and files.exists(beside.shm):  # it may be in use
        return open_sqlite(backup, options="mode=ro")  # closing must not fold the WAL into it
    if files.exists(beside.wal):
        sql = open_sqlite(backup, options="mode=ro&vfs=unix-none")
        sql.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()  # which needs no `-shm`
        return sql
    if files.exists(beside.journal) or (may_write(backup) and may_write(beside.wal.parent)):
        return open_sqlite(backup)  # only a writer removes the WAL that reading may make
    return open_sqlite(backup, options="immutable=1")


def _make_sound(sql: sqlite3.Connection, backup: Path) -> None:
    if layout.lacks_only_marks(sql):
        layout.mark(sql, layout.recorded_format(sql))
    if layout.stored_version(sql, backup) is None:
        raise StorageError(f"{backup} holds no database, so nothing was restored")
    _check(sql, "integrity_check")
    layout.count_rows(sql)  # each store must have its table
    repair.add_missing_parts(sql)


def _check(sql: sqlite3.Connection, pragma: str) -> None:
    """Raise if a private copy is damaged by more than indexes that another SQLite left stale."""
    [(verdict,)] = sql.execute(f"PRAGMA {pragma}(1)")
    if repair.is_about_our_index(verdict):
        repair.rebuild_indexes(sql)
        [(verdict,)] = sql.execute(f"PRAGMA {pragma}(1)")
    if verdict != "ok":
        raise damage(verdict.splitlines()[-1])
