"""Opening a SQLite connection, reading one snapshot on it, and what its errors mean."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from localsync._errors import CorruptDatabaseError, StorageError
from localsync._platform import shield
from localsync._platform.ownership import may_write

_LONGEST_WAIT = 1e6  # seconds; SQLite counts milliseconds in 32 bits

OUTBOX_AWARE = "this store is replicated, so only localsync 0.2 or later can write to it"
"""The name of a function that only our connections have. It is what other writers are told."""

# The bytes on which every connection to a database in WAL mode keeps a shared lock.
_IN_DATABASE = shield.Bytes(0x40000002, 510)
_IN_SHARED_MEMORY = shield.Bytes(128, 1)

_DENIALS = (errno.EACCES, errno.EPERM, errno.EROFS)
_POSSIBLE_DENIALS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class Connection(sqlite3.Connection):
    def __init__(self, *args: Any, **options: Any) -> None:
        with shield.opening():
            super().__init__(*args, **options)
        self._shield = shield.Shield()
        self.may_be_unjudged = False
        """Saves `unique.py` a statement in each commit."""

    def raise_shield(self, database: Path, shared_memory: Path) -> None:
        """For one in WAL mode that stays open while the program's own code runs."""
        self.execute("PRAGMA schema_version").fetchall()  # the first read takes SQLite's locks
        self._shield.cover(database, _IN_DATABASE)
        self._shield.cover(shared_memory, _IN_SHARED_MEMORY)

    def close(self) -> None:
        with self._shield.lowered():
            super().close()


def open_sqlite(
    path: Path, *, wait: float = 0, options: str = "mode=rw", for_any_thread: bool = False
) -> Connection:
    """A connection to a file that exists. It begins no transaction by itself, and waits `wait`
    seconds when busy. `options` are those of SQLite's URIs."""
    sql = sqlite3.connect(
        f"{path.as_uri()}?{options}",
        uri=True,
        timeout=min(wait, _LONGEST_WAIT),
        isolation_level=None,
        check_same_thread=not for_any_thread,
        cached_statements=512,
        factory=Connection,
    )
    # Another tool can store text that is not UTF-8, and that must not fail a whole read.
    sql.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
    sql.create_function(OUTBOX_AWARE, 0, lambda: None)
    if not _has_temporary_folder():
        # Not always, since undoing a `clear` or an upgrade's step can take a whole store's size.
        sql.execute("PRAGMA temp_store = MEMORY")
    return sql


def _has_temporary_folder() -> bool:
    """Whether SQLite will find one for what a large statement spills. This is its own list."""
    named = [os.environ.get("SQLITE_TMPDIR", ""), os.environ.get("TMPDIR", "")]
    folders = [*named, "/var/tmp", "/usr/tmp", "/tmp", "."]
    return any(os.access(f"{folder}/", os.W_OK | os.X_OK) for folder in folders if folder)


@contextmanager
def snapshot(sql: sqlite3.Connection) -> Iterator[None]:
    """Make the reads inside see one point in the commit order."""
    sql.execute("BEGIN")
    try:
        yield
    finally:
        sql.rollback()


def error_code(error: BaseException) -> int:
    """SQLite's primary result code, or 0."""
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def is_damage(error: BaseException) -> bool:
    return error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def storage_error(path: Path, error: Exception) -> StorageError:
    if is_damage(error):
        return CorruptDatabaseError(
            f"{path} is damaged, or is not a database ({error}); try `localsync check --repair`, "
            "and failing that restore it, or delete the database"
        )
    denied = denied_path(path, error)
    if denied is not None:
        return StorageError(
            f"permission denied: user {os.geteuid()} may not write to {denied}, and even reading a "
            f"database needs that ({error}); run as its owner, or change the permissions"
        )
    return StorageError(
        f"cannot use {path}: {error}; check the file, its folder's permissions and the free space"
    )


def denied_path(path: Path, error: BaseException) -> Path | None:
    """The file or folder that this user may not write, if that is why using `path` failed."""
    if isinstance(error, OSError) and error.errno in _DENIALS:
        suspects = [Path(error.filename or path)]
    elif error_code(error) in _POSSIBLE_DENIALS:
        real = os.path.realpath(path)
        suspects = [Path(real), Path(f"{real}-shm"), Path(f"{real}-wal")]
    else:
        return None
    for suspect in suspects:
        nearest = next(each for each in (suspect, *suspect.parents) if os.path.exists(each))
        if not may_write(nearest):
            return nearest
    return None
