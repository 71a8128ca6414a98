"""What a delete or a restore would destroy that no server has. It takes no turn in the queue."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from localsync._errors import LocalSyncError
from localsync._platform import forks
from localsync._storage import files, layout
from localsync._storage.connection import open_sqlite, snapshot
from localsync._storage.copying import open_backup
from localsync._storage.replicated import summary, unsent

_BUSY_WAIT = 1  # seconds; a reader is locked out only briefly, and the request has its own timeout
_UNREADABLE = (sqlite3.Error, OSError, LocalSyncError, ValueError)


def unsent_writes_lost(path: Path, backup: Path | None = None) -> int | None:
    """How many there are, but for those that the backup holds too. It blocks.

    None if the file cannot be read, which must not keep anyone from deleting or restoring it.
    """
    try:
        if files.size(path) == 0:
            return 0
        files.check_may_write(path)  # or reading could leave a WAL that its owner may not use
        with forks.visiting(path), closing(open_sqlite(path, wait=_BUSY_WAIT)) as sql:
            return _count(sql, path, backup)
    except _UNREADABLE:
        return None


def _count(sql: sqlite3.Connection, path: Path, backup: Path | None) -> int:
    with snapshot(sql):
        layout.stored_version(sql, path)  # which refuses a format that we do not know
        now = summary.read_if_any(sql)
        if now is None or now.unsent == 0:
            return 0
        if backup is not None and backup.is_file():
            with suppress(*_UNREADABLE), closing(open_backup(backup)) as saved, snapshot(saved):
                return now.unsent - unsent.count_shared(sql, saved)
        return now.unsent
