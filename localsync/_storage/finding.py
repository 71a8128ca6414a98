"""A whole search in one go, for a write's query. Its rows travel with news of the same snapshot."""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from operator import itemgetter
from typing import Any

import msgspec

from localsync._query.head import Head
from localsync._query.ranks import Rank
from localsync._storage.search import Search
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec

_PAGE = 500


class Sought(msgspec.Struct, frozen=True):
    codec: RowCodec
    head: Head
    """Its `need` is the number of rows to bring."""
    indexes: Collection[str]
    """Those that the store had at the request's cursor."""
    resets: int
    """How often the collection had been reset by then. Storage only hands it back."""


class Found(msgspec.Struct, frozen=True):
    rows: dict[Key, Record]
    """Every match up to the frontier, and maybe other rows."""
    frontier: Rank | None
    """None if there are no more matches."""
    unvalidated: tuple[Key, Record] | None = None
    """The row at the frontier, if its schema has yet to see it."""

    def sure_frontier(self, sought: Sought) -> Rank | None:
        """On the loop. If the schema moves that row, it may bring others forward from beyond it,
        and the frontier is then before every row."""
        rank, frontier = sought.head.rank, self.frontier
        if self.unvalidated is None or frontier is None or rank is None:
            return frontier
        key, record = self.unvalidated
        shared = frontier[:-1]  # the last entry is the key's, or stands for all that tie
        is_in_place = rank(key, sought.codec.data(key, record))[: len(shared)] == shared
        return frontier if is_in_place else ()


class _Unvalidated(RowCodec):
    """It sees rows as they are stored: a schema is the user's code, and not for our threads."""

    def __init__(self, codec: RowCodec) -> None:
        vars(self).update(vars(codec))
        self._bare = RowCodec(codec.store, codec.key)
        self.last: tuple[Key, Record] | None = None

    def data(self, key: Key, record: Record) -> dict[str, Any]:
        self.last = key, record
        return self._bare.data(key, Record(record.text))  # a record keeps the first data it gets


class _Matches:
    """The matches so far. Under a limit it keeps the first few, as they may come in any order."""

    def __init__(self, codec: RowCodec, head: Head) -> None:
        self._codec = codec
        self._head = head
        self.rows: dict[Key, Record] = {}
        self.last_kept: Rank | None = None
        """Once it has dropped some: the rank up to which it has them all."""
        self._ranks: dict[Key, Rank] = {}

    def add(self, page: dict[Key, Record]) -> None:
        for key, item in self._head.matches(self._codec, page).items():
            self.rows[key] = page[key]
            if item and item[1]:
                self._ranks[key] = item[1]
        need = self._head.need
        if need is not None and len(self.rows) > 2 * need:  # so that sorting is rare
            first = sorted(self._ranks.items(), key=itemgetter(1))[:need]
            self._ranks = dict(first)
            self.rows = {key: self.rows[key] for key in self._ranks}
            _, self.last_kept = first[-1]


def find(sql: sqlite3.Connection, sought: Sought, indexes: Collection[str]) -> Found:
    """With a schema, it cannot tell matches from other candidates, nor which of them come first.
    So it brings all that it reads, and they may still be too few."""
    head, codec = sought.head, sought.codec
    stand_in = None if codec.schema is None else _Unvalidated(codec)
    matches = _Matches(codec, head)
    frontier = None
    size = _PAGE if head.need is None else min(head.need, _PAGE)
    with closing(Search(stand_in or codec, head, indexes)) as search:
        while not search.done:
            if stand_in:
                matches.rows |= search.read(sql, size)
            else:
                matches.add(search.read(sql, size))
            if frontier is None and head.need is not None and len(matches.rows) >= head.need:
                frontier = search.frontier()
                if frontier is not None:
                    search.stop(sql)
            size = min(2 * size, _PAGE)
    ends = [rank for rank in (frontier, matches.last_kept) if rank is not None]
    return Found(matches.rows, min(ends, default=None), stand_in.last if stand_in else None)
