"""A whole search in one go, for a write's query. Its rows travel with news of the same snapshot."""

import sqlite3
from collections.abc import Collection
from contextlib import closing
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


def find(sql: sqlite3.Connection, sought: Sought, indexes: Collection[str]) -> Found:
    """With a schema, it cannot tell matches from other candidates, and may bring too few."""
    head, codec = sought.head, sought.codec
    stand_in = None if codec.schema is None else _Unvalidated(codec)
    rows: dict[Key, Record] = {}
    frontier = None
    size = _PAGE if head.need is None else min(head.need, _PAGE)
    with closing(Search(stand_in or codec, head, indexes)) as search:
        while not search.done:
            page = search.read(sql, size)
            rows |= page if stand_in else {key: page[key] for key in head.matches(codec, page)}
            if frontier is None and head.need is not None and len(rows) >= head.need:
                frontier = search.frontier()
                if frontier is not None:
                    search.stop(sql)
            size = min(2 * size, _PAGE)
    return Found(rows, frontier, stand_in.last if stand_in else None)
