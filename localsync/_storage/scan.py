"""Reading a store or the log as it is stored, for tools that take nothing on trust."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

from localsync._storage import tables
from localsync._storage.log import read_tail
from localsync._storage.logbook import NO_STORE, Logged
from localsync._storage.quoting import quote
from localsync._storage.stores import count, read_catalog
from localsync._values.keys import Key, from_column
from localsync._values.records import Record

__all__ = ["Entry", "count", "entries_after", "integrity_faults", "page_by_key"]

_PAGE_BYTES = 256 * 1024
_PAGE_ROWS = 5000


class Entry(NamedTuple):
    """One change in the log. The log holds no values, so `record` is the row as it is now."""

    store: str
    kind: Logged
    key: Key
    record: Record | None


def page_by_key(
    sql: sqlite3.Connection, store: str, after: int | None
) -> list[tuple[int, object, bytes]]:
    """The (position, key column, value) of the next rows, in the order of the key column."""
    table = quote(store)
    # A position is a rowid, since a key that another tool left invalid cannot be passed back.
    rest = "" if after is None else f"WHERE key > (SELECT key FROM {table} WHERE rowid = {after})"
    query = f"SELECT rowid, key, CAST(value AS BLOB) FROM {table} {rest} ORDER BY key"
    with closing(sql.execute(query)) as cursor:
        page, _ = tables.take(cursor, _PAGE_ROWS, _PAGE_BYTES)
    return page


def integrity_faults(sql: sqlite3.Connection) -> list[str]:
    faults: list[str] = []
    for (report,) in sql.execute("PRAGMA integrity_check").fetchall():
        if report != "ok":
            faults += report.splitlines()
    return faults


def entries_after(
    sql: sqlite3.Connection, cursor: int, known: frozenset[str], only: str | None
) -> tuple[int, list[Entry]]:
    """The end of the log, and the changes since the cursor to one store or to all.

    A store that has lost some of its entries gets one reset in place of them all. So does one that
    was `known` at the cursor, and that a restore has taken away.
    """
    tail = read_tail(sql, cursor)
    catalog = read_catalog(sql)
    watched = [name for name in catalog if only in (None, name)]
    lost = sorted((tail.lost - {NO_STORE}) | known.difference(catalog))
    resets = [Entry(name, Logged.RESET, None, None) for name in lost if only in (None, name)]
    # A replacement's own RESET comes after an entry for each of its rows, so it adds nothing.
    changes = [
        (store, Logged(kind), from_column(key))
        for _, kind, store, key in tail.entries
        if store in watched and kind not in (Logged.RESET, Logged.DEFINE)
    ]
    return tail.head, resets + _with_rows(sql, changes)


def _with_rows(sql: sqlite3.Connection, changes: list[tuple[str, Logged, Key]]) -> list[Entry]:
    last_change: dict[str, dict[Key, int]] = {}
    for index, (store, _, key) in enumerate(changes):
        last_change.setdefault(store, {})[key] = index
    rows = {store: tables.read_keys(sql, store, keys) for store, keys in last_change.items()}

    entries = []
    for index, (store, kind, key) in enumerate(changes):
        record = rows[store][key]
        # A plain UPDATE of the key column takes a row away, yet is logged as an update.
        moved = record is None and last_change[store][key] == index
        if kind == Logged.DELETE or moved:
            entries.append(Entry(store, Logged.DELETE, key, None))
        else:
            entries.append(Entry(store, kind, key, record))
    return entries
