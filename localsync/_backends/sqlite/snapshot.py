"""One snapshot of the on-demand stores, on a reader of its own, from the event loop.

It is taken by its first read, which brings its news too, so that no collection is older than it.
"""

import sqlite3
from collections.abc import Callable, Collection
from types import TracebackType
from typing import Self, TypeVar

from localsync._backends.engine import Engine
from localsync._backends.sqlite.catalog import KnownStores
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.position import Position
from localsync._backends.sqlite.reads import Reads
from localsync._backends.sqlite.worker import Step, Worker
from localsync._errors import StorageError
from localsync._query.head import Head
from localsync._query.plans import Plan
from localsync._query.ranks import Rank
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._storage import lookups
from localsync._storage.news import News
from localsync._storage.search import Search
from localsync._values.keys import Key
from localsync._values.records import Record

T = TypeVar("T")

_NO_NEEDS = Needs()


class SqliteSnapshot:
    _reader: Worker

    def __init__(
        self,
        handles: Handles,
        engine: Engine,
        reads: Reads,
        position: Position,
        stores: KnownStores,
    ) -> None:
        self._handles = handles
        self._engine = engine
        self._reads = reads
        self._position = position
        self._stores = stores
        self._head: int | None = None
        self._is_open = False
        """Whether the reader may be in a transaction."""
        self._search: Search | None = None

    async def __aenter__(self) -> Self:
        self._engine.check_open()
        try:
            self._reader = await self._handles.readers.borrow("ordinary")
        except StorageError:
            self._engine.check_open()  # it may have closed during the wait for a reader
            raise
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """No one waits for it to end. The reader's next job comes after that."""
        if self._is_open:
            self._reader.run_unheard(self.end)
        self._handles.readers.give_back(self._reader, "ordinary")

    @property
    def is_current(self) -> bool:
        return self._head == self._position.cursor

    def search(self, state: CollectionState, head: Head, *, is_last: bool) -> "SqliteSelection":
        return SqliteSelection(self, self._search_for(state, head), is_last)

    async def begin(self) -> None:
        await self.read(lambda sql: None)

    async def count(self, state: CollectionState, but: Collection[Key]) -> int:
        store = state.name
        return await self.read(lambda sql: lookups.count_others(sql, store, but))

    async def count_candidates(self, state: CollectionState, head: Head, most: int) -> list[int]:
        search = self._search_for(state, head)
        return await self.read(lambda sql: search.counts(sql, most))

    async def row(self, state: CollectionState, key: Key) -> Record | None:
        store = state.name

        def read_and_end(sql: sqlite3.Connection) -> Record | None:
            record = lookups.row(sql, store, key)
            self.end()
            return record

        return await self.read(read_and_end, step="read")

    async def read(
        self, function: Callable[[sqlite3.Connection], T], step: Step | None = None
    ) -> T:
        """Call a function on the reader's thread."""
        reader = self._reader
        if self._head is not None:
            return await self._reads.guarded(lambda: reader.run(function, reader.sql, step=step))
        request = self._position.request(_NO_NEEDS)
        self._is_open = True

        def read_first() -> tuple[News | None, T]:
            return self._handles.begin_with_news(reader, request), function(reader.sql)

        news, result = await self._reads.guarded(lambda: reader.run(read_first, step=step))
        self._head = request.cursor if news is None else news.head
        if news is not None:
            await self._take_in(news)
        return result

    def _search_for(self, state: CollectionState, head: Head) -> Search:
        stored = self._stores.catalog.get(state.name)  # a restore may have taken it away
        return Search(state.codec, head, () if stored is None else stored.indexes)

    async def _take_in(self, news: News) -> None:
        async with self._reads.decoder.ahead_of(news, for_indexes=False):
            with self._engine.publisher:
                is_applied = self._position.apply(news, _NO_NEEDS)
        if not is_applied:
            await self._reads.refresh(Needs(), "urgent")

    # On the reader's thread

    def turn_to(self, search: Search | None) -> None:
        """One search at a time has a cursor open."""
        if self._search is not None and self._search is not search:
            self._search.close()
        self._search = search

    def end(self) -> None:
        self._is_open = False
        self.turn_to(None)
        if self._reader.is_open:
            self._reader.sql.rollback()


class SqliteSelection:
    def __init__(self, snapshot: SqliteSnapshot, search: Search, is_last: bool) -> None:
        self._snapshot = snapshot
        self._search = search
        self._is_last = is_last
        self._is_stopping = False
        self.done = False

    def keep_tally(self) -> None:
        self._search.keep_tally()

    def frontier(self) -> Rank | None:
        return self._search.frontier()

    def stop(self) -> None:
        self._is_stopping = True
        self.done = self._search.has_reached_frontier

    async def read(self, size: int) -> dict[Key, Record]:
        search = self._search
        stop, self._is_stopping = self._is_stopping, False

        def next_page(sql: sqlite3.Connection) -> dict[Key, Record]:
            self._snapshot.turn_to(search)
            if stop:
                search.stop(sql)
            page = search.read(sql, size)
            if search.done and self._is_last:  # which saves waking the thread for it
                self._snapshot.end()
            return page

        page = await self._snapshot.read(next_page)
        self.done = search.done
        return page

    async def plan(self) -> Plan:
        return await self._snapshot.read(self._search.plan)
