"""One search of an on-demand store, on a reader of its own, from the event loop."""

from collections.abc import Callable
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
        self._stop_next = False

    @property
    def done(self) -> bool:
        return self._search.done

    def frontier(self) -> Rank | None:
        return self._search.frontier()

    def stop(self) -> None:
        self._stop_next = True

    async def read(self, size: int) -> dict[Key, Record]:
        if not self._has_begun:
            self._has_begun = True
            return await self._read_first(size)
        stop, self._stop_next = self._stop_next, False
        return await self._run(lambda: self._next_page(size, stop))

    async def plan(self, examined: int) -> Plan:
        return await self._run(lambda: self._search.plan(self._reader.sql, examined))

    async def close(self) -> None:
        if self._has_begun and not self.done:
            await self._reader.run(self._end)

    async def _read_first(self, size: int) -> dict[Key, Record]:
        """The news of the same snapshot comes with it, so that the collection is no older."""
        request = self._position.request(Needs())
        news, page = await self._run(lambda: self._first_page(request, size))
        with self._publisher:
            is_applied = self._position.apply(news, Needs())
        if not is_applied:
            await self._reads.refresh(Needs(), "urgent")
        return page

    async def _run(self, function: Callable[[], T]) -> T:
        return await self._reads.guarded(lambda: self._reader.run(function))

    # On the reader's thread

    def _first_page(self, request: Request, size: int) -> tuple[News, dict[Key, Record]]:
        sql = self._handles.begin_reading(self._reader)
        return read_news(sql, request), self._next_page(size, stop=False)

    def _next_page(self, size: int, stop: bool) -> dict[Key, Record]:
        if stop:
            self._search.stop(self._reader.sql)
        page = self._search.read(self._reader.sql, size)
        if self._search.done:  # which saves a trip to end it
            self._end()
        return page

    def _end(self) -> None:
        self._search.close()
        if self._reader.is_open:
            self._reader.sql.rollback()
