"""Expiry: an index by the millisecond at which each row is due, and deleting those that are.

SQL narrows and Python decides, here too. A row that SQL may misread is always a candidate.
"""

import sqlite3
from collections.abc import Container, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import islice

from localsync._storage import tables
from localsync._storage.quoting import quote
from localsync._storage.rule_sql import by_type, part_name, path
from localsync._storage.stores import exists
from localsync._values.keys import Key, from_column
from localsync._values.rules import LAST_TIME, is_due

AT_ONCE = 2000
"""Rows to delete in one go, which bounds the memory and the time under the write lock."""


def parts(store: str, field: str) -> dict[str, str]:
    """The name of its index, and the statement that makes it."""
    index = part_name("expires", store, (field,))
    return {index: f"CREATE INDEX {index} ON {quote(store)} ({_milliseconds(field)})"}


def has_due(
    sql: sqlite3.Connection, store: str, field: str, now: float, spared: Container[Key] = ()
) -> bool:
    return bool(_due(sql, store, field, now, spared, most=1))


def delete_due(
    sql: sqlite3.Connection, store: str, field: str, now: float, spared: Container[Key] = ()
) -> int:
    """Inside a write transaction, so that no renewal is missed. If it gives `AT_ONCE`, more may be
    due."""
    rowids = _due(sql, store, field, now, spared, most=AT_ONCE)
    if rowids and not _is_in_force(sql, store, field):
        return 0
    for chunk in tables.chunks(rowids):
        sql.execute(f"DELETE FROM {quote(store)} WHERE rowid IN ({tables.marks(chunk)})", chunk)
    return len(rowids)


def _is_in_force(sql: sqlite3.Connection, store: str, field: str) -> bool:
    """A tool's restore can take a rule away, or its store, before the caller has heard of that."""
    [index] = parts(store, field)
    return bool(sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [index]).fetchall())


def _due(
    sql: sqlite3.Connection,
    store: str,
    field: str,
    now: float,
    spared: Container[Key],
    *,
    most: int,
) -> list[int]:
    try:
        cursor = sql.execute(_candidates(store, field), [now * 1000])
    except sqlite3.OperationalError:
        if exists(sql, store):
            raise
        return []
    with closing(cursor):
        found: Iterator[int] = (
            rowid
            for rowid, key, text in cursor
            if is_due(field, text, now) and from_column(key) not in spared
        )
        return list(islice(found, most))


@lru_cache(maxsize=256)
def _candidates(store: str, field: str) -> str:
    due = _milliseconds(field)
    # Without the order, SQLite might rather scan once a tool has run ANALYZE.
    return (
        f"SELECT rowid, key, CAST(value AS BLOB) FROM {quote(store)} "
        f"WHERE {due} <= ? ORDER BY {due}"
    )


def _milliseconds(field: str) -> str:
    """A whole number, since versions of SQLite differ in the last digit of a float."""
    number = f"json_extract(value, {path(field)})"
    of_number = (
        f"CASE WHEN abs({number} * 1.0) < {LAST_TIME:.0f} THEN CAST({number} * 1000 AS INTEGER) END"
    )
    utc = f"json_extract(value, {path(field, 'instant', '[0]')})"
    # The GLOB keeps out the word "now", which SQLite refuses in an index.
    of_instant = (
        f"CASE WHEN {utc} GLOB '[0-9]*' THEN strftime('%s', substr({utc}, 1, 19)) * 1000 "
        f"+ CAST(substr({utc}, 21, 3) AS INTEGER) END"
    )
    cases = f"WHEN 'integer' THEN {of_number} WHEN 'real' THEN {of_number} "
    return by_type("value", field, f"{cases}WHEN 'object' THEN {of_instant}", unsure="0")
