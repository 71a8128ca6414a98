"""Reading the change log, which is the truth about what other processes did."""

import sqlite3
from collections.abc import Sequence

import msgspec

from localsync._storage.history import current_origin, origin_of
from localsync._storage.stores import read_catalog
from localsync._storage.trimming import Entry, trimmed_after


class Tail(msgspec.Struct):
    """What the log says happened after a position."""

    head: int
    """The position of its last entry."""
    entries: Sequence[Entry] = ()
    """In order. They are complete for every store that is not `lost`, and have none that is."""
    lost: frozenset[str] = frozenset()
    """The stores in which any row may have changed, since their entries are gone."""
    gap: bool = False
    """Whether any entry is gone, so that the list of stores may have changed unannounced."""


def head(sql: sqlite3.Connection, origin: int | None = None) -> int:
    """The position of the last entry. A caller that knows the history's `origin` saves a read."""
    if origin is None:
        origin = current_origin(sql)
    [(seq,)] = sql.execute("SELECT coalesce(max(seq), 0) FROM _localsync_log")
    return origin + int(seq)


def read_tail(sql: sqlite3.Connection, cursor: int, origin: int | None = None) -> Tail:
    """The log after the position `cursor`. The caller holds a transaction, and may know its
    history's `origin`."""
    if origin is None:
        origin = current_origin(sql)
    end = head(sql, origin)
    if end == cursor:
        return Tail(end)
    if origin != origin_of(cursor):
        return _all_lost(sql, end)
    logged = sql.execute(
        "SELECT seq + ?, kind, store, key FROM _localsync_log WHERE seq >= ? ORDER BY seq",
        [origin, cursor - origin],
    ).fetchall()
    if logged and logged[0][0] == cursor:
        return Tail(end, logged[1:])
    return _read_past_trimming(sql, cursor, end, logged)


def _read_past_trimming(
    sql: sqlite3.Connection, cursor: int, end: int, logged: list[Entry]
) -> Tail:
    """The cursor's entry is not in the log, of which `logged` is all that comes after it."""
    trimmed = trimmed_after(sql, cursor)
    # Positions rise by one, so an untouched log holds each from the last trimmed one to its end.
    if trimmed is None or not logged or len(logged) != end - trimmed.until:
        return _all_lost(sql, end)  # the log was edited, or kept no record then
    found = trimmed.kept + logged
    entries = [entry for entry in found if entry[2] not in trimmed.lost]
    return Tail(end, entries, trimmed.lost, gap=len(found) < end - cursor)


def _all_lost(sql: sqlite3.Connection, end: int) -> Tail:
    return Tail(end, lost=frozenset(read_catalog(sql)), gap=True)
