"""Reading a query's candidates from one snapshot, a page at a time.

Under a `limit` the rows come in the order of the first term, after those that SQL cannot place.
Once the caller has enough, `stop` leaves only the rows that might still sort before the last.
"""

import sqlite3
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, NamedTuple

from localsync._query.functions import is_null
from localsync._query.head import Head
from localsync._query.ranks import Rank
from localsync._query.sources import Plan
from localsync._storage import columns, tables
from localsync._storage.columns import NULL, UNSURE
from localsync._storage.quoting import quote
from localsync._storage.statements import Statement, Statements
from localsync._storage.stores import exists
from localsync._values.keys import Key, from_column
from localsync._values.order import Kind
from localsync._values.records import Record, RowCodec

# Rows up to this many bytes are not added up, which is slow: their number bounds them well enough.
_SMALL = 512


class LastRow(NamedTuple):
    key: Key
    record: Record
    column: Any
    """The first term of the order, as SQL reads it from this row."""


class _Page:
    """Rows from one statement or several, up to a number of them or of their bytes.

    It does the work of `tables.take` and `tables.records`, in the form that slows a scan least.
    """

    def __init__(self, size: int) -> None:
        self.stored_keys: list[object] = []
        """Two statements can give the same row, so a key may be here twice."""
        self._texts: list[bytes] = []
        self._size = size
        self._room = tables.PAGE_BYTES

    @property
    def is_full(self) -> bool:
        return len(self._texts) >= self._size or self._room <= 0

    def fill(self, cursor: sqlite3.Cursor) -> None:
        """Add rows until it is full or they end."""
        keys, texts = self.stored_keys, self._texts
        for key, text in islice(cursor, self._size - len(texts)):
            keys.append(key)
            texts.append(text)
            if text and len(text) > _SMALL:
                self._room -= len(text)
                if self._room <= 0:
                    break

    def records(self) -> dict[Key, Record]:
        keys: Iterable[Key] = self.stored_keys
        if bytes in set(map(type, keys)):  # any other key is stored as itself
            keys = map(from_column, keys)
        return dict(zip(keys, map(Record, self._texts), strict=True))


class Search:
    def __init__(self, codec: RowCodec, head: Head, indexes: Collection[str]) -> None:
        self._codec = codec
        self._head = head
        self._indexes = indexes
        self._statements = Statements(codec, head, indexes)
        self._waiting: deque[Statement] = deque()
        """The statements that have rows left to give. `_cursor` is the first one's."""
        self._cursor: sqlite3.Cursor | None = None
        self._ran: list[Statement] = []
        self._has_begun = False
        self.last: LastRow | None = None
        """The row that filled the latest page, if it came in order."""

    @property
    def done(self) -> bool:
        return self._has_begun and not self._waiting

    def read(self, sql: sqlite3.Connection, size: int) -> dict[Key, Record]:
        """On the thread: up to `size` more rows. Large rows fill a page sooner, so see `done`."""
        if not self._has_begun:
            if exists(sql, self._codec.store):  # a restore may have taken it away
                self._waiting.extend(self._statements.to_begin(sql))
            self._has_begun = True
        self.last = None
        page = _Page(size)
        while self._waiting and not page.is_full:
            statement = self._waiting[0]
            if self._cursor is None:
                self._cursor = sql.execute(statement.text, statement.values)
                self._ran.append(statement)
            page.fill(self._cursor)
            if not page.is_full:  # so the statement has no more rows
                self._waiting.popleft()
                self.close()
        records = page.records()
        if records and page.is_full and self._waiting[0].ordered:
            self.last = self._locate(sql, page.stored_keys[-1], records)
        return records

    def close(self) -> None:
        """On the thread. A half-read cursor would keep its snapshot."""
        if self._cursor is not None:
            self._cursor.close()
            self._cursor = None

    def frontier(self) -> Rank | None:
        """The rank up to which every match will have been read, if the search stops now."""
        if self.last is None or self._head.rank is None:
            return None
        key, record, column = self.last
        row = self._codec.data(key, record)
        rank = self._head.rank(key, row)
        if not self._head.terms:
            return rank
        value = self._head.terms[0].node.evaluate(row)
        if not _agrees(column, value):
            return None
        if self._statements.ties_go_by_key(value):
            return rank
        # `stop` reads all the rows that tie on the first term, so the frontier lies past them.
        return (*rank[:2], Kind.END + 1)

    def stop(self, sql: sqlite3.Connection) -> None:
        """On the thread, after `frontier` gave one."""
        assert self.last is not None
        key, record, column = self.last
        self.close()
        self._waiting.clear()
        if self._head.terms:
            value = self._head.terms[0].node.evaluate(self._codec.data(key, record))
            self._waiting.extend(self._statements.to_finish(key, value, column))

    def plan(self, sql: sqlite3.Connection, examined: int) -> Plan:
        """On the thread: what was run."""
        lines: list[str] = []
        for statement in self._ran:
            steps = sql.execute("EXPLAIN QUERY PLAN " + statement.text, statement.values)
            lines += [description for *_, description in steps]
        sqlite_plan = "\n".join(lines)
        used = [word for word in sqlite_plan.split() if word in self._indexes]
        texts = dict.fromkeys(statement.text for statement in self._ran)
        return Plan(used[-1] if used else None, examined, ";\n".join(texts), sqlite_plan)

    def _locate(
        self, sql: sqlite3.Connection, stored_key: object, page: dict[Key, Record]
    ) -> LastRow:
        """Ask SQL where it sorted a row. Selecting that with every row would slow the scan."""
        key = from_column(stored_key)
        if self._statements.column is None:
            return LastRow(key, page[key], UNSURE)
        query = f"SELECT {self._statements.column} FROM {quote(self._codec.store)} WHERE key = ?"
        found = sql.execute(query, [stored_key]).fetchall()
        if not found or self._may_have_come_early(sql, stored_key, found[0][0]):
            return LastRow(key, page[key], UNSURE)
        return LastRow(key, page[key], found[0][0])

    def _may_have_come_early(
        self, sql: sqlite3.Connection, stored_key: object, column: Any
    ) -> bool:
        """Whether a stale index still has an entry from one of the row's old values.

        SQLite before 3.32 leaves one where another version had placed a float differently. The
        rows between that entry and the row's true place would pass for read.
        """
        statement = self._waiting[0]
        if statement.start is None:
            return False
        if column in (None, NULL, UNSURE):  # whose rows other statements read
            return True
        earlier = self._statements.earlier_entry(statement.start, column, stored_key)
        if sql.execute(earlier.text, earlier.values).fetchall():
            return True
        self._waiting[0] = statement._replace(start=column)  # no stretch is looked through twice
        return False


def _agrees(column: Any, value: Any) -> bool:
    """Whether SQL sorted a row where Python does. A schema may have filled or converted it."""
    if is_null(value):
        return column in (None, NULL)
    return column in columns.points(value)
