"""One search of an on-demand store, on a reader of its own, from the event loop."""

from collections.abc import Callable, Collection
from typing import TypeVar

from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.position import Position
from localsync._backends.sqlite.reads import Reads
from localsync._backends.sqlite.worker import Worker
from localsync._query.ranks import Rank
from localsync._query.sources import Plan
from localsync._state.backend import Needs
from localsync._state.publisher import Publisher
from localsync._storage.news import News, Request, read_news
from localsync._storage.search import Search
from localsync._values.keys import Key
from localsync._values.records import Record

T = TypeVar("T")


class SqliteSelection:
    def __init__(
        self,
        search: Search,
        reader: Worker,
        handles: Handles,
        reads: Reads,
        position: Position,
        publisher: Publisher,
    ) -> None:
        self._search = search
        self._reader = reader
        self._handles = handles
        self._reads = reads
        self._position = position
        self._publisher = publisher
        self._has_begun = False
        self._has_ended = False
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
        stop, self._is_stopping = self._is_stopping, False
        if self._has_begun:
            page = await self._run(lambda: self._next_page(size, stop))
        else:
            page = await self._begin(lambda: self._next_page(size, stop))
        self.done = self._search.done
        return page

    async def begin(self) -> None:
        await self._begin(lambda: None)

    async def count(self, but: Collection[Key]) -> int:
        return await self._run(lambda: self._search.count(self._reader.sql, but))

    async def plan(self) -> Plan:
        return await self._run(lambda: self._search.plan(self._reader.sql))

    async def close(self) -> None:
        """No one waits for the snapshot to end. The reader's next job comes after that."""
        if self._has_begun and not self._has_ended:
            self._reader.run_unheard(self._end)

    async def _begin(self, read: Callable[[], T]) -> T:
        """The news of the same snapshot comes with it, so that the collection is no older."""
        self._has_begun = True
        needs = Needs()
        request = self._position.request(needs)
        news, result = await self._run(lambda: (self._read_news(request), read()))
        with self._publisher:
            is_applied = self._position.apply(news, needs)
        if not is_applied:
            await self._reads.refresh(needs, "urgent")
        return result

    async def _run(self, function: Callable[[], T]) -> T:
        return await self._reads.guarded(lambda: self._reader.run(function))

    # On the reader's thread

    def _read_news(self, request: Request) -> News:
        return read_news(self._handles.begin_reading(self._reader), request)

    def _next_page(self, size: int, stop: bool) -> dict[Key, Record]:
        if stop:
            self._search.stop(self._reader.sql)
        page = self._search.read(self._reader.sql, size)
        if self._search.done:  # which saves a trip to end it
            self._end()
        return page

    def _end(self) -> None:
        self._has_ended = True
        self._search.close()
        if self._reader.is_open:
            self._reader.sql.rollback()
