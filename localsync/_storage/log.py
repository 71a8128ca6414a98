"""Reading the change log, which is the truth about what other processes did."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from localsync._storage.layout import read_catalog

Entry: TypeAlias = tuple[int, int, str, object]
"""A position, a `Logged` kind, a store, and a key as its column holds it."""


@dataclass(slots=True)
class Tail:
    """What the log says happened after a position."""

    head: int
    """The position of its last entry."""
    entries: Sequence[Entry] = ()
    """In order. They are complete for every store that is not `lost`, and have none that is."""
    lost: frozenset[str] = frozenset()
    """The stores in which any row may have changed, since their entries are gone."""
    gap: bool = False
    """Whether any entry is gone, so that the list of stores may have changed unannounced."""


def head(sql: sqlite3.Connection) -> int:
    [(position,)] = sql.execute("SELECT coalesce(max(seq), 0) FROM _localsync_log")
    return int(position)


def read_tail(sql: sqlite3.Connection, cursor: int) -> Tail:
    """The log after the position `cursor`. The caller holds a transaction."""
    entries = sql.execute(
        "SELECT seq, kind, store, key FROM _localsync_log WHERE seq >= ? ORDER BY seq", [cursor]
    ).fetchall()
    end = entries[-1][0] if entries else head(sql)
    if end == cursor:
        return Tail(end)
    if entries and entries[0][0] == cursor:
        return Tail(end, entries[1:])
    # The cursor's entry was trimmed away, or the file was restored to an earlier state.
    return Tail(end, lost=frozenset(read_catalog(sql)), gap=True)
