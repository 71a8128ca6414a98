"""Storing more rows than memory holds, a page at a time, inside one transaction.

Every statement is kept small, since SQLite holds in memory what it needs to undo one.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import TypeAlias

import msgspec

from localsync._storage import tables
from localsync._storage.logbook import Logged, note
from localsync._storage.quoting import quote
from localsync._storage.replicated.outbox import Outbox
from localsync._storage.stores import count
from localsync._values.codec import MAX_INT, decode, encode
from localsync._values.journal import Call, Journal, Verb
from localsync._values.keys import Key, KeyFields, from_column, to_column
from localsync._values.records import Record

PAGE_ROWS = 250

Page: TypeAlias = Mapping[Key, Record]
"""At most `PAGE_ROWS` rows, and about `tables.PAGE_BYTES`."""


class Import(msgspec.Struct, frozen=True):
    """Rows for one store. They depend on no stored row, so they are never stale."""

    store: str
    key: KeyFields
    on_page: Callable[[int], None]
    """Hears how many more rows are stored, which may be none. It may raise, to give up."""
    pages: Iterable[Page] = ()
    """Checked rows, with no key twice. They may be gone through more than once."""
    count: int = 0
    replace: bool = False
    numbered: bool = False
    """Whether the pages' keys count from 1, to be moved up past the store's highest."""


def store_import(sql: sqlite3.Connection, rows: Import, outbox: Outbox | None) -> None:
    """Inside a write transaction, once the store exists. What changes nothing is not written.

    Raises `ValueError` if the store cannot take them.
    """
    if rows.replace:
        if outbox is not None:
            outbox.check_replaceable(rows.store)
        _replace(sql, rows)
        return
    for page in _with_final_keys(sql, rows):
        if outbox is not None and outbox.is_replicated(rows.store):
            found = tables.read_keys(sql, rows.store, page)
            # A number that was free here may be taken on the server.
            verb: Verb = "insert" if rows.numbered else "put"
            outbox.extend(Journal([Call(rows.store, verb, page, found)]))
        _overwrite(sql, rows.store, page)
        rows.on_page(len(page))


def _with_final_keys(sql: sqlite3.Connection, rows: Import) -> Iterator[Page]:
    highest = _highest_number(sql, rows.store) if rows.numbered else 0
    if highest == 0:
        yield from rows.pages
        return
    if highest + rows.count > MAX_INT:
        raise ValueError(
            f"store {rows.store!r} has the key {highest}, and the numbers after it would pass "
            "the limit of 64 bits"
        )
    lead = encode({rows.key: 0}).removesuffix(b"0}")
    for page in rows.pages:
        yield {
            highest + old: Record(_renumbered(record.text, rows.key, lead, old, highest + old))
            for old, record in page.items()
        }


def _renumbered(text: bytes, field: KeyFields, lead: bytes, old: int, new: int) -> bytes:
    """Most rows have their number right after `lead`. To decode all would double the time."""
    start = b"%b%d" % (lead, old)
    if text.startswith(start):
        return b"%b%d%b" % (lead, new, text[len(start) :])
    return encode(decode(text) | {field: new})


def _highest_number(sql: sqlite3.Connection, store: str) -> int:
    """0 if no key is a positive number. SQLite sorts all other kinds of key after the numbers."""
    query = f"SELECT max(key) FROM {quote(store)} WHERE key BETWEEN 1 AND {MAX_INT}"
    [(highest,)] = sql.execute(query)
    return int(highest or 0)


def _overwrite(sql: sqlite3.Connection, store: str, page: Page) -> None:
    changes, old_bytes = _compare(sql, store, page)
    if old_bytes <= tables.PAGE_BYTES:
        tables.write(sql, store, changes)
        return
    for key, record in changes.items():
        tables.write(sql, store, {key: record})


def _compare(sql: sqlite3.Connection, store: str, page: Page) -> tuple[Page, int]:
    """The rows that the store does not hold yet, and the size of those that they would replace."""
    changes = dict(page)
    old_bytes = 0
    query = tables.select_keys(store, len(page))
    with closing(sql.execute(query, list(map(to_column, page)))) as stored:
        for column, text in stored:
            key = from_column(column)
            if page[key].text == text:
                del changes[key]
            else:
                old_bytes += len(text)
    return changes, old_bytes


def _replace(sql: sqlite3.Connection, rows: Import) -> None:
    """Unlike `tables.replace`, it deletes by pages too: to save memory, and so that it can stop."""
    if _holds_just(sql, rows):
        return
    position = None  # not the start each time, as a trigger of the user's may keep a row
    while old := tables.read_page(sql, rows.store, position, PAGE_ROWS):
        position, _ = old
        sql.execute(f"DELETE FROM {quote(rows.store)} WHERE rowid <= ?", [position])
        rows.on_page(0)
    for page in rows.pages:
        tables.write(sql, rows.store, page)
        rows.on_page(len(page))
    note(sql, Logged.RESET, rows.store)


def _holds_just(sql: sqlite3.Connection, rows: Import) -> bool:
    if count(sql, rows.store) != rows.count:
        return False
    for page in rows.pages:
        changes, _ = _compare(sql, rows.store, page)
        if changes:
            return False
        rows.on_page(0)
    return True
