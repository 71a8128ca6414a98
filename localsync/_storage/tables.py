"""Reading and writing the rows of a store's table.

Values are read as blobs, so that text which another tool left invalid spoils only its own row.
"""

import itertools
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any, TypeVar

from localsync._storage import unique
from localsync._storage.logbook import Logged, note
from localsync._storage.quoting import quote
from localsync._storage.stores import count, exists
from localsync._values.keys import Key, from_column, to_column
from localsync._values.records import Record

T = TypeVar("T")

PAGE_BYTES = 1024 * 1024
"""A page of rows ends with the row that takes it to this size, however few they are."""

# Rows go many to a statement. Python gives up the interpreter lock at each statement, and while
# the event loop is busy it takes milliseconds to get it back.
_CHUNK = 250


def select(store: str) -> str:
    return f"SELECT key, CAST(value AS BLOB) FROM {quote(store)}"


def records(cursor: Iterable[tuple[object, bytes]]) -> dict[Key, Record]:
    return {from_column(key) if type(key) is bytes else key: Record(text) for key, text in cursor}


def take(cursor: sqlite3.Cursor, rows: int, room: int) -> tuple[list[Any], int]:
    """Up to `rows` rows whose last column is a value, and how many bytes of `room` they leave.

    The row that uses up the room is the last, so that even one larger than the room is taken.
    """
    page = []
    for row in itertools.islice(cursor, rows):
        page.append(row)
        room -= len(row[-1] or b"")  # NULL only in a damaged file
        if room <= 0:
            break
    return page, room


def read_all(sql: sqlite3.Connection, store: str) -> dict[Key, Record]:
    return records(sql.execute(select(store)))


def read_all_if_any(sql: sqlite3.Connection, store: str) -> dict[Key, Record]:
    """For a store that a restore may have taken away."""
    return read_all(sql, store) if exists(sql, store) else {}


def read_page(
    sql: sqlite3.Connection, store: str, after: int | None, size: int
) -> tuple[int, dict[Key, Record]] | None:
    """Up to `size` rows after a position, and the position of the last; None at the end."""
    query = (
        f"SELECT rowid, key, CAST(value AS BLOB) FROM {quote(store)} WHERE rowid > ? ORDER BY rowid"
    )
    start = -math.inf if after is None else after
    with closing(sql.execute(query, [start])) as cursor:
        page, _ = take(cursor, size, PAGE_BYTES)
    if not page:
        return None
    last_position = page[-1][0]
    return last_position, records(row[1:] for row in page)


def page_after(
    sql: sqlite3.Connection, store: str, after: object
) -> tuple[object, dict[Key, Record]] | None:
    """The rows after a key column, in that column's order, and the last one's; None at the end.

    Unlike a position, that means the same in a later snapshot, whatever was deleted or restored.
    """
    bound, values = "?", [-math.inf if after is None else after]
    if isinstance(after, str):  # another tool may have stored text that is not UTF-8
        bound, values = "CAST(? AS TEXT)", [after.encode("utf-8", "surrogateescape")]
    # The `+` takes away the cast's affinity, by which numbers would be compared as text.
    query = f"{select(store)} WHERE key > +{bound} ORDER BY key"
    with closing(sql.execute(query, values)) as cursor:
        page, _ = take(cursor, _CHUNK, PAGE_BYTES)
    return (page[-1][0], records(page)) if page else None


def read_keys(sql: sqlite3.Connection, store: str, keys: Iterable[Key]) -> dict[Key, Record | None]:
    """Each key's row, or None where it has none."""
    found: dict[Key, Record | None] = dict.fromkeys(keys)
    for chunk in chunks(list(map(to_column, found))):
        found |= records(sql.execute(select_keys(store, len(chunk)), chunk))
    return found


@lru_cache(maxsize=512)
def select_keys(store: str, keys: int) -> str:
    return f"{select(store)} WHERE key IN ({marks(range(keys))})"


def write(sql: sqlite3.Connection, store: str, *writes: Mapping[Key, Record | None]) -> None:
    """For each write in turn: delete each key that has None, and add or overwrite each row.

    What is so already is neither written nor logged.
    """
    puts: list[int | str | bytes] = []  # a key, its value, the next key, and so on
    for changes in writes:
        earlier = len(puts)
        deleted = []
        for key, record in changes.items():
            if record is None:
                deleted.append(to_column(key))
            else:
                puts += key if type(key) is int else to_column(key), record.text
        if deleted:
            _put_all(sql, store, puts[:earlier])
            del puts[:earlier]
            for chunk in chunks(deleted):
                sql.execute(f"DELETE FROM {quote(store)} WHERE key IN ({marks(chunk)})", chunk)
    _put_all(sql, store, puts)


def _put_all(sql: sqlite3.Connection, store: str, puts: list[Any]) -> None:
    for start in range(0, len(puts), 2 * _CHUNK):
        _put(sql, store, puts[start : start + 2 * _CHUNK])


def _put(sql: sqlite3.Connection, store: str, puts: list[Any]) -> None:
    rows = len(puts) // 2
    texts = puts[1::2]
    if rows > 1 and sum(map(len, texts)) > PAGE_BYTES:
        # SQLite copies all that a statement is given, so large rows go a few at a time.
        middle = rows // 2 * 2
        _put(sql, store, puts[:middle])
        _put(sql, store, puts[middle:])
        return
    upsert = _upsert(store, rows)
    puts[1::2] = map(bytearray, texts)  # sqlite3 would look for an adapter for each `bytes`
    try:
        sql.execute(upsert, puts)
    except sqlite3.IntegrityError as error:
        if not unique.is_refusal(error):
            raise
        unique.put_off_judging(sql)  # the rest of the write may yet mend it
        sql.execute(upsert, puts)


@lru_cache(maxsize=512)
def _upsert(store: str, rows: int) -> str:
    values = ", ".join(["(?, CAST(? AS TEXT))"] * rows)
    # Without the alias, `excluded.value` is the old value in a store named "excluded".
    return (
        f"INSERT INTO {quote(store)} AS _stored (key, value) VALUES {values} "
        "ON CONFLICT (key) DO UPDATE SET value = excluded.value "
        "WHERE _stored.value IS NOT excluded.value"
    )


def replace(sql: sqlite3.Connection, store: str, new: Mapping[Key, Record]) -> None:
    """Make these the store's only rows. If they are already, nothing is written or logged."""
    if not _holds_just(sql, store, new):
        sql.execute(f"DELETE FROM {quote(store)}")
        write(sql, store, new)
        note(sql, Logged.RESET, store)


def _holds_just(sql: sqlite3.Connection, store: str, rows: Mapping[Key, Record]) -> bool:
    if count(sql, store) != len(rows):
        return False
    # Row by row, since the stored rows may be far larger than the new ones.
    for chunk in chunks(rows):
        expected = {to_column(key): rows[key].text for key in chunk}
        query = select_keys(store, len(chunk))
        with closing(sql.execute(query, list(expected))) as cursor:
            for column, text in cursor:
                if expected.pop(column) != text:
                    return False
        if expected:
            return False
    return True


def chunks(items: Iterable[T], size: int = _CHUNK) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def marks(chunk: Sequence[object]) -> str:
    return ", ".join("?" * len(chunk))
