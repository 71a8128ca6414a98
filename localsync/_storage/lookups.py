"""Small reads by key, of a store that a restore may have taken away."""

import sqlite3
from collections.abc import Collection
from functools import lru_cache

from localsync._storage import tables
from localsync._storage.quoting import quote
from localsync._storage.stores import count, exists
from localsync._values.keys import Key, to_column
from localsync._values.records import Record


def row(sql: sqlite3.Connection, store: str, key: Key) -> Record | None:
    try:
        found = sql.execute(by_key(store), [to_column(key)]).fetchall()
    except sqlite3.OperationalError:
        if exists(sql, store):
            raise
        return None
    return Record(found[0][0]) if found else None


@lru_cache(maxsize=256)
def by_key(store: str) -> str:
    return f"SELECT CAST(value AS BLOB) FROM {quote(store)} WHERE key = ?"


def count_others(sql: sqlite3.Connection, store: str, but: Collection[Key]) -> int:
    """The rows other than those with these keys. It reads none of them."""
    if not exists(sql, store):
        return 0
    total = count(sql, store)
    for chunk in tables.chunks(map(to_column, but)):
        query = f"SELECT count(*) FROM {quote(store)} WHERE key IN ({tables.marks(chunk)})"
        [(found,)] = sql.execute(query, chunk)
        total -= found
    return total
