"""Reading and writing the rows of a store's table.

Values are read as blobs, so that text which another tool left invalid spoils only its own row.
"""

import itertools
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from localsync._storage.layout import Logged, note, quote
from localsync._values.keys import Key, from_column, to_column
from localsync._values.records import Record, same

T = TypeVar("T")

# Rows go many to a statement. Python gives up the interpreter lock at each statement, and while
# the event loop is busy it takes milliseconds to get it back.
_CHUNK = 250


def select(store: str) -> str:
    return f"SELECT key, CAST(value AS BLOB) FROM {quote(store)}"


def records(cursor: Iterable[tuple[object, bytes]]) -> dict[Key, Record]:
    return {from_column(key) if type(key) is bytes else key: Record(text) for key, text in cursor}


def read_all(sql: sqlite3.Connection, store: str) -> dict[Key, Record]:
    return records(sql.execute(select(store)))


def read_page(
    sql: sqlite3.Connection, store: str, after: int | None, size: int
) -> tuple[int, dict[Key, Record]] | None:
    """The rows after a position, and the position of the last; None at the end."""
    page = sql.execute(
        f"SELECT rowid, key, CAST(value AS BLOB) FROM {quote(store)} "
        "WHERE rowid > ? ORDER BY rowid LIMIT ?",
        [-math.inf if after is None else after, size],
    ).fetchall()
    return (page[-1][0], records(row[1:] for row in page)) if page else None


def read_keys(sql: sqlite3.Connection, store: str, keys: Iterable[Key]) -> dict[Key, Record | None]:
    found: dict[Key, Record | None] = dict.fromkeys(keys)
    for chunk in chunks(list(map(to_column, found))):
        found |= records(sql.execute(f"{select(store)} WHERE key IN ({_marks(chunk)})", chunk))
    return found


def write(sql: sqlite3.Connection, store: str, changes: Mapping[Key, Record | None]) -> None:
    table = quote(store)
    for chunk in chunks([to_column(key) for key, record in changes.items() if record is None]):
        sql.execute(f"DELETE FROM {table} WHERE key IN ({_marks(chunk)})", chunk)
    puts: list[int | str | bytes] = []
    for key, record in changes.items():
        if record is not None:
            puts += key if type(key) is int else to_column(key), record.text
    for chunk in chunks(puts, 2 * _CHUNK):
        values = ", ".join(["(?, CAST(? AS TEXT))"] * (len(chunk) // 2))
        # Without the alias, `excluded.value` is the old value in a store named "excluded".
        sql.execute(
            f"INSERT INTO {table} AS _stored (key, value) VALUES {values} "
            "ON CONFLICT (key) DO UPDATE SET value = excluded.value",
            chunk,
        )


def replace(sql: sqlite3.Connection, store: str, new: Mapping[Key, Record]) -> None:
    if not _holds_just(sql, store, new):
        sql.execute(f"DELETE FROM {quote(store)}")
        write(sql, store, new)
        note(sql, Logged.RESET, store)


def _holds_just(sql: sqlite3.Connection, store: str, rows: Mapping[Key, Record]) -> bool:
    [(count,)] = sql.execute(f"SELECT count(*) FROM {quote(store)}")
    stored = (item for keys in chunks(rows) for item in read_keys(sql, store, keys).items())
    return count == len(rows) and all(same(record, rows[key]) for key, record in stored)


def chunks(items: Iterable[T], size: int = _CHUNK) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def _marks(chunk: list[T]) -> str:
    return ", ".join("?" * len(chunk))
