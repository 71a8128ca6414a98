"""What a delete or a restore would destroy that no server has. It takes no turn in the queue."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from localsync._platform import forks
from localsync._storage import files, layout
from localsync._storage.connection import open_sqlite, snapshot
from localsync._storage.copying import open_backup
from localsync._storage.replicated import parts, rejections, summary, unsent

_BUSY_WAIT = 1  # seconds; a reader is locked out only briefly, and the request has its own timeout


@dataclass(frozen=True)
class Losses:
    unsent: int = 0
    rejected: int = 0
    """The rejections that are kept. Each may hold the only copy of a row."""


def writes_lost(path: Path, backup: Path | None = None) -> Losses | None:
    """How many there are, but for those that the backup holds too. It blocks.

    None if the file cannot be read, which must not keep anyone from deleting or restoring it.
    """
    try:
        if files.size(path) == 0:
            return Losses()
        files.check_may_write(path)  # or reading could leave a WAL that its owner may not use
        with forks.visiting(path), closing(open_sqlite(path, wait=_BUSY_WAIT)) as sql:
            return _count(sql, path, backup)
    except Exception:  # damage can make its readers raise anything
        return None


def _count(sql: sqlite3.Connection, path: Path, backup: Path | None) -> Losses:
    with snapshot(sql):
        layout.stored_version(sql, path)  # which refuses a format that we do not know
        now = summary.read_if_any(sql)
        if now is None or now.unsent == now.rejected == 0:
            return Losses()
        if backup is not None and backup.is_file():
            with suppress(Exception), closing(open_backup(backup)) as saved, snapshot(saved):
                return Losses(
                    now.unsent - unsent.count_shared(sql, saved),
                    now.rejected - _count_saved_rejections(sql, saved),
                )
        return Losses(now.unsent, now.rejected)


def _count_saved_rejections(sql: sqlite3.Connection, saved: sqlite3.Connection) -> int:
    """Those that the backup keeps too, or has yet to send."""
    if not parts.exist(saved):
        return 0
    theirs = {rejection.mutation.id for rejection in rejections.read_kept(saved)}
    ours = [rejection.mutation for rejection in rejections.read_kept(sql)]
    return sum(
        mutation.id in theirs or unsent.is_unsent(saved, mutation.writer, mutation.number)
        for mutation in ours
    )
