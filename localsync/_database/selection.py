"""One search of an on-demand store, on a reader of its own, from the event loop."""

from __future__ import annotations

import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, TypeVar

from localsync._backends.sqlite.worker import Worker
from localsync._collection.attempt import Needs
from localsync._collection.rows import Rows
from localsync._query.ranks import Rank
from localsync._query.sources import Head, Plan
from localsync._storage.news import News, read_news
from localsync._storage.search import Search
from localsync._values.keys import Key
from localsync._values.records import Record

if TYPE_CHECKING:
    from localsync._database.replica import Replica

T = TypeVar("T")


class Selection:
    def __init__(self, replica: Replica, reader: Worker, search: Search) -> None:
        self._replica, self._reader, self._search = replica, reader, search
        self._begun = self._stopping = self._holding = False

    @property
    def done(self) -> bool:
        return self._search.done

    def frontier(self) -> Rank | None:
        return self._search.frontier()

    def stop(self) -> None:
        self._stopping = True

    async def read(self, size: int) -> dict[Key, Record]:
        request = None if self._begun else self._replica.request(Needs())
        stopping, self._stopping, self._begun = self._stopping, False, True

        def read() -> tuple[News | None, dict[Key, Record]]:
            news, sql = None, self._reader.sql if request is None else self._begin()
            if request is not None:
                news = read_news(sql, request)
            if stopping:
                self._search.stop(sql)
            records = self._search.read(sql, size)
            if self._search.done:
                self._end()
            return news, records

        started = self._replica.started()
        news, records = await self._run(read)
        if news is not None and self._replica.outran(news, started):
            await self._replica.refresh(Needs(), urgent=True)
        elif news is not None:
            self._replica.apply(news)
            self._replica.publish()
        return records

    async def plan(self, examined: int) -> Plan:
        return await self._run(lambda: self._search.plan(self._reader.sql, examined))

    async def close(self) -> None:
        if self._holding:
            await self._reader.run(self._end)

    async def _run(self, function: Callable[[], T]) -> T:
        return await self._replica.guarded(lambda: self._reader.run(function))

    def _begin(self) -> sqlite3.Connection:
        sql = self._replica.link.reading(self._reader)
        self._holding = True
        sql.execute("BEGIN")
        return sql

    def _end(self) -> None:
        self._search.close()
        self._reader.sql.rollback()
        self._holding = False


@asynccontextmanager
async def select(replica: Replica, rows: Rows, head: Head) -> AsyncIterator[Selection]:
    replica.check_open()
    search = Search(rows.codec, head, replica.catalog[rows.name].indexes)
    async with AsyncExitStack() as stack:
        lending = replica.link.readers.lend()
        reader = await replica.guarded(lambda: stack.enter_async_context(lending))
        selection = Selection(replica, reader, search)
        stack.push_async_callback(selection.close)
        yield selection
