"""Opening a SQLite connection, reading one snapshot on it, and what its errors mean."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from localsync._errors import CorruptDatabaseError, StorageError

_LONGEST_WAIT = 1e6  # seconds; SQLite counts milliseconds in 32 bits


def open_sqlite(path: Path, *, create: bool = False, wait: float = 0) -> sqlite3.Connection:
    """A connection that begins no transaction by itself, and waits `wait` seconds when busy."""
    mode = "rwc" if create else "rw"
    sql = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=min(wait, _LONGEST_WAIT),
        isolation_level=None,
        cached_statements=512,
    )
    # Another tool can store text that is not UTF-8, and that must not fail a whole read.
    sql.text_factory = partial(str, encoding="utf-8", errors="surrogateescape")
    return sql


def error_code(error: BaseException) -> int:
    """SQLite's primary result code, or 0."""
    code: int = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF


def storage_error(path: Path, error: Exception) -> StorageError:
    if error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return CorruptDatabaseError(
            f"{path} is damaged, or is not a database ({error}); restore it, or delete the database"
        )
    return StorageError(
        f"cannot use {path}: {error}; check the file, its folder's permissions and the free space"
    )


@contextmanager
def snapshot(sql: sqlite3.Connection) -> Iterator[None]:
    """Make the reads inside see one point in the commit order."""
    sql.execute("BEGIN")
    try:
        yield
    finally:
        sql.rollback()
