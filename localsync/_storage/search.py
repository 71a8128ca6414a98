"""Reading a query's candidates from one snapshot, a page at a time.

Under a `limit` the rows come in the query's order, as far as SQL can tell that, and those that it
cannot place come early. Once the caller has enough, `stop` leaves only the rows that might still
sort before the last.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from localsync._query.head import Head
from localsync._query.plans import Plan
from localsync._query.ranks import Rank
from localsync._query.table import key_node
from localsync._storage import tables
from localsync._storage.routes import KEY, Routes
from localsync._storage.statements import TALLY, Statement, Statements, Step, without_tally
from localsync._storage.stores import exists
from localsync._storage.walks import Ending
from localsync._values.keys import Key, from_column
from localsync._values.order import Kind
from localsync._values.records import Record, RowCodec

# Rows up to this many bytes are not added up, which is slow: their number bounds them well enough.
_SMALL = 512
_FEW_STRAYS = 4


class _LastRow(NamedTuple):
    key: Key
    record: Record
    found: tuple[Any, ...]
    """As its statement gave it."""
    steps: tuple[Step, ...]


class _Page:
    """Rows from one statement or several, up to a number of them or of their bytes.

    It does the work of `tables.take` and `tables.records`, in the form that slows a scan least.
    """

    def __init__(self, size: int) -> None:
        self.rows: list[tuple[Any, ...]] = []
        """Two statements can give the same row, so it may be here twice."""
        self.size = max(size, 1)
        self._room = tables.PAGE_BYTES

    def fill(self, cursor: sqlite3.Cursor) -> bool:
        """Add rows until they end, or until it is full and this gives True."""
        rows = self.rows
        for row in islice(cursor, self.size - len(rows)):
            rows.append(row)
            text = row[1]
            if text and len(text) > _SMALL:
                self._room -= len(text)
                if self._room <= 0:
                    return True
        return len(rows) >= self.size

    def records(self) -> dict[Key, Record]:
        keys: Iterable[Key] = [row[0] for row in self.rows]
        if bytes in set(map(type, keys)):  # any other key is stored as itself
            keys = map(from_column, keys)
        return dict(zip(keys, [Record(row[1]) for row in self.rows], strict=True))


class Search:
    _routes: Routes
    _statements: Statements

    def __init__(self, codec: RowCodec, head: Head, indexes: Collection[str]) -> None:
        self._codec = codec
        self._head = head
        self._indexes = indexes
        self.done = False
        self._waiting: Iterator[Statement] | None = None
        self._cursor: sqlite3.Cursor | None = None
        """That of the last statement in `_ran`, while it has rows left to give."""
        self._ran: list[Statement] = []
        self._last: _LastRow | None = None
        """The row that filled the latest page, if it came in order."""
        self._ending: Ending | None = None
        self._examined: int | None = None

    def keep_tally(self) -> None:
        """Before the first `read`, if a `plan` is to follow. It slows every row."""
        self._examined = 0

    def read(self, sql: sqlite3.Connection, size: int) -> dict[Key, Record]:
        """On the thread: about `size` more rows. Large rows fill a page sooner, so see `done`."""
        self._last = None
        page = _Page(size)
        try:
            self._fill(sql, page)
        except sqlite3.OperationalError as error:
            if not exists(sql, self._codec.store):  # a restore may have taken it away
                self.done = True
            elif _lacks_an_index(error) and self._indexes:
                self._indexes, self._waiting = (), None
                return self.read(sql, size)
            else:
                raise
        records = page.records()
        if not self.done and self._ran[-1].steps:
            key = from_column(page.rows[-1][0])
            self._last = _LastRow(key, records[key], page.rows[-1], self._ran[-1].steps)
        return records

    def counts(self, sql: sqlite3.Connection, most: int) -> list[int]:
        """On the thread: the candidates by each index that it could use, up to `most`."""
        statements = Statements(self._codec.store, tallied=False)
        try:
            return Routes(self._codec, self._head, self._indexes, statements).counts(sql, most)
        except sqlite3.OperationalError as error:
            if _lacks_an_index(error) or not exists(sql, self._codec.store):
                return []
            raise

    def close(self) -> None:
        """On the thread. A half-read cursor would keep its snapshot."""
        if self._cursor is not None:
            self._cursor.close()
            self._cursor = None

    def frontier(self) -> Rank | None:
        """The rank up to which every match will have been read, if the search stops now."""
        if self._last is None or self._head.rank is None or self._routes.order is None:
            return None
        key, record, found, steps = self._last
        row = self._codec.data(key, record)
        self._ending = ending = self._routes.order.ending(steps, found, key, row)
        if ending is None:
            return None
        rank = self._head.rank(key, row)
        return rank if ending.depth is None else (*rank[: 2 * ending.depth], Kind.END + 1)

    @property
    def has_reached_frontier(self) -> bool:
        """After `frontier` gave one: whether `stop` would leave nothing to read."""
        return self._ending is not None and not self._ending.regions

    def stop(self, sql: sqlite3.Connection) -> None:
        """On the thread, after `frontier` gave one."""
        assert self._ending is not None
        self.close()
        self._waiting = self._statements.unordered(self._ending.regions)
        self.done = self.has_reached_frontier

    def plan(self, sql: sqlite3.Connection) -> Plan:
        """On the thread: what was run."""
        lines: list[str] = []
        for text, values in {each.text: each.values for each in self._ran}.items():
            steps = sql.execute("EXPLAIN QUERY PLAN " + text, values)
            lines += [description for *_, description in steps]
        sqlite_plan = "\n".join(lines)
        texts = dict.fromkeys(without_tally(statement.text) for statement in self._ran)
        return Plan(
            self._index_in(sqlite_plan), self._examined or 0, ";\n".join(texts), sqlite_plan
        )

    def _fill(self, sql: sqlite3.Connection, page: _Page) -> None:
        if self._waiting is None:
            self._waiting = self._begin(sql)
        while True:
            if self._cursor is None:
                statement = next(self._waiting, None)
                if statement is None:
                    self.done = True
                    return
                self._cursor = sql.execute(statement.text, statement.values)
                self._ran.append(statement)
            before = len(page.rows)
            if page.fill(self._cursor):
                return
            self.close()
            if not self._ran[-1].steps:  # these may well not match, and a second page costs more
                page.size += min(len(page.rows) - before, _FEW_STRAYS)

    def _begin(self, sql: sqlite3.Connection) -> Iterator[Statement]:
        tallied = self._examined is not None
        if tallied:
            sql.create_function(TALLY, 1, self._tally)
        self._statements = Statements(self._codec.store, tallied=tallied)
        self._routes = Routes(self._codec, self._head, self._indexes, self._statements)
        return self._routes.choose(sql)

    def _tally(self, _: object) -> bool:
        self._examined = (self._examined or 0) + 1
        return True

    def _index_in(self, sqlite_plan: str) -> str | None:
        """The index that was chosen, if SQLite did use it; or else the last that it used."""
        chosen = self._routes.index
        used = [word for word in sqlite_plan.split() if word in self._indexes]
        if chosen in used:
            return chosen
        if chosen == KEY or (not used and "MULTI-INDEX OR" in sqlite_plan):
            return key_node(self._codec.key).text
        return used[-1] if used else None


def _lacks_an_index(error: sqlite3.OperationalError) -> bool:
    """A tool has dropped it, and the connection is yet to hear of that."""
    return str(error).startswith("no such index")
