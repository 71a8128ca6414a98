"""Reading a store or the log as it is stored, for tools that take nothing on trust."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

from localsync._storage import tables
from localsync._storage.layout import Logged, quote, read_catalog
from localsync._storage.log import head
from localsync._values.keys import Key, from_column
from localsync._values.records import Record

_PAGE_BYTES = 256 * 1024
_PAGE_ROWS = 5000


class Entry(NamedTuple):
    """One change in the log. The log holds no values, so `record` is the row as it is now."""

    store: str
    kind: Logged
    key: Key
    record: Record | None


def count(sql: sqlite3.Connection, store: str) -> int:
    [(rows,)] = sql.execute(f"SELECT count(*) FROM {quote(store)}")
    return int(rows)


def page_by_key(
    sql: sqlite3.Connection, store: str, after: int | None
) -> list[tuple[int, object, bytes]]:
    """The (position, key column, value) of the next rows, in the order of the key column."""
    table = quote(store)
    # A position is a rowid, since a key that another tool left invalid cannot be passed back.
    rest = "" if after is None else f"WHERE key > (SELECT key FROM {table} WHERE rowid = {after})"
    query = f"SELECT rowid, key, CAST(value AS BLOB) FROM {table} {rest} ORDER BY key"
    page, size = [], 0
    with closing(sql.execute(query)) as rows:
        for row in rows:
            page.append(row)
            size += len(row[2] or b"")
            if size >= _PAGE_BYTES or len(page) >= _PAGE_ROWS:
                break
    return page


def integrity_faults(sql: sqlite3.Connection) -> list[str]:
    reports = sql.execute("PRAGMA integrity_check").fetchall()
    return [line for (report,) in reports if report != "ok" for line in report.splitlines()]


def entries_after(
    sql: sqlite3.Connection, cursor: int, only: str | None
) -> tuple[int, list[Entry]]:
    """The end of the log, and the changes since the cursor: resets, if it was trimmed past that."""
    stores = [name for name in read_catalog(sql) if only in (None, name)]
    logged = sql.execute(
        "SELECT seq, kind, store, key FROM _localsync_log WHERE seq >= ? ORDER BY seq", [cursor]
    ).fetchall()
    if not logged or logged[0][0] != cursor:
        return head(sql), [Entry(name, Logged.RESET, None, None) for name in stores]
    # A replacement's own RESET comes after an entry for each of its rows, so it adds nothing.
    changes = [
        (store, Logged(kind), from_column(key))
        for _, kind, store, key in logged[1:]
        if store in stores and kind not in (Logged.RESET, Logged.DEFINE)
    ]
    last = {(store, key): index for index, (store, _, key) in enumerate(changes)}
    rows = {
        name: tables.read_keys(sql, name, [key for store, key in last if store == name])
        for name in stores
    }
    entries = []
    for index, (store, kind, key) in enumerate(changes):
        record = None if kind == Logged.DELETE else rows[store][key]
        moved = record is None and last[store, key] == index  # a plain UPDATE changed its key
        entries.append(Entry(store, Logged.DELETE if moved else kind, key, record))
    return logged[-1][0], entries
