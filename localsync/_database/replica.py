"""A connection's copy of the database: its collections, at one point in the commit order.

That point is `cursor`, a position in the change log. News comes from catch-ups and from this
connection's own commits, on different threads and so in any order. It is applied only if it is
newer, and always for all collections at once.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from localsync._backends.sqlite.handles import Handles
from localsync._collection import operations
from localsync._collection.attempt import Needs
from localsync._collection.layers import UNSEEN
from localsync._collection.ledger import Ledger
from localsync._collection.replay import Batch
from localsync._collection.rows import Rows
from localsync._database.committer import Committer
from localsync._database.selection import Selection, select
from localsync._errors import CloseReason, ConnectionClosedError, StorageError, closed_error
from localsync._platform import forks
from localsync._query.nodes import Node
from localsync._query.sources import Head
from localsync._storage import tables
from localsync._storage.columns import index_definitions
from localsync._storage.layout import Catalog, Logged, Store, check_key
from localsync._storage.news import News, Request, StoreNews, read_news
from localsync._values.keys import Key
from localsync._values.records import Record

T = TypeVar("T")


class Replica(Ledger):
    def __init__(self, link: Handles) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self.link = link
        self.cursor = link.head
        self.catalog = link.catalog
        self.reason: CloseReason | None = None
        self.closing = asyncio.Event()
        self.committer = Committer(self)
        self.indexes: dict[str, dict[str, str]] = {}
        """The SQLite indexes that each on-demand collection declared."""
        self._assumed_keys: set[str] = set()
        """Stores that were asked for with no key before they existed."""
        link.on_fork = self._after_fork

    def add(self, rows: Rows, *, key_assumed: bool) -> None:
        self.stores[rows.name] = rows
        self.indexes.pop(rows.name, None)
        (self._assumed_keys.add if key_assumed else self._assumed_keys.discard)(rows.name)
        if self.closed is not None:
            rows.freeze()
            rows.happen("disconnect", self.closed())
            rows.end()

    def declare(self, rows: Rows, indexes: list[Node]) -> None:
        """Indexes are in memory for an eager collection, and in SQLite for an on-demand one."""
        if rows.on_demand:
            self.indexes.setdefault(rows.name, {}).update(index_definitions(rows.name, indexes))
        else:
            for node in indexes:
                rows.view.index(node)

    def end(self) -> None:
        """The last admitted write is published: streams and live queries can end."""
        for rows in self.stores.values():
            rows.end()
        self.publish()

    def shut(self, reason: CloseReason) -> None:
        """Close the connection, at once. Its owner then lets the admitted writes finish."""
        if self.reason is None:
            self.reason = reason
            self.closing.set()
            self.close(partial(closed_error, self.link.place.name, reason))

    async def close_if_due(self) -> None:
        """Close if the files are gone, or if an upgrade or a delete asks for it."""
        if self.reason is None:
            async with self.link.readers.lend(urgent=True) as reader:
                reason = await reader.run(self.link.must_close)
            if reason is not None:
                self.shut(reason)

    def check_process(self) -> None:
        if self.link.forked:
            raise forks.refusal(self.link.place.path)

    def _after_fork(self) -> None:
        for rows in self.stores.values():
            rows.readable = False

    # Writing

    def commit_soon(self) -> None:
        self.committer.wake()

    def missing_definition(self, rows: Rows) -> Store | None:
        """The store as this collection needs it, unless it is known to be so."""
        stored, indexes = self.catalog.get(rows.name), self.indexes.get(rows.name, {})
        if stored and stored.key == rows.codec.key and indexes.keys() <= stored.indexes.keys():
            return None
        return Store(rows.codec.key, dict(indexes))

    def committed(self, batch: Batch, news: News, head: int) -> None:
        self.apply(news)
        seen = head < self.cursor or head == self.cursor != news.head
        first = batch.ops[0]
        if first.owner is not None and first.replacement is not None and not first.attempt.error:
            if first.owner.on_demand:
                if not seen and head != news.head:
                    first.owner.reset()
            elif seen:
                first.owner.learn_all(first.replacement)
            else:
                first.owner.truncate(first.replacement, own=True)
            first.owner.happen("ready")
        self.cursor = max(self.cursor, head)
        self.commit(batch, seen=seen)

    # Reading

    async def load(self, rows: Rows) -> None:
        if stored := self.catalog.get(rows.name):
            check_key(rows.name, stored.key, rows.codec.key)
        await self.define(rows)
        if not rows.on_demand:
            await self.refresh(Needs(whole=set() if rows.complete else {rows}))
        rows.happen("ready")

    async def define(self, rows: Rows) -> None:
        if self.missing_definition(rows) is not None:
            await self.submit(operations.visit(rows), rows, None, overtake=True)

    def select(self, rows: Rows, head: Head) -> AbstractAsyncContextManager[Selection]:
        return select(self, rows, head)

    async def refresh(
        self, needs: Needs, then: Callable[[], object] | None = None, *, urgent: bool = False
    ) -> None:
        while True:
            resets = {rows: rows.resets for rows in (*needs.keys, *needs.whole)}
            started = self.started()
            news = await self.read(read_news, self.request(needs), urgent=urgent)
            if self.outran(news, started):
                continue
            # An overtaken snapshot is mended by the newer rows that are known. Those are lost in
            # a reset, and an on-demand collection knows only the rows that are held.
            if news.head >= self.cursor or news.head < news.start:
                break
            kept = all(rows.resets == count for rows, count in resets.items())
            if kept and not any(rows.on_demand for rows in needs.whole):
                break
        self.apply(news, needs)
        if then is not None:
            then()
        self.publish()

    async def export(self, rows: Rows) -> Mapping[Key, Record | None]:
        if not rows.on_demand:
            return rows.committed
        return await self.read(tables.read_all, rows.name)

    async def read(self, function: Callable[..., T], *args: Any, urgent: bool = False) -> T:
        """Call `function(connection, *args)` on a snapshot."""
        return await self.guarded(lambda: self.link.read(function, *args, urgent=urgent))

    async def guarded(self, read: Callable[[], Awaitable[T]]) -> T:
        """A read counts only if the connection is still open after it."""
        self.check_open()
        try:
            result = await read()
        except ConnectionClosedError as error:
            self.shut(error.reason)
        except StorageError:
            await self.close_if_due()
            self.check_open()
            raise
        self.check_open()
        return result

    def request(self, needs: Needs) -> Request:
        keys = {rows.name: list(keys) for rows, keys in needs.keys.items()}
        return Request(self.cursor, self.started, keys, [rows.name for rows in needs.whole])

    def started(self) -> dict[str, Rows]:
        """Called on SQLite's threads too."""
        return {rows.name: rows for rows in list(self.stores.values()) if rows.phase != "idle"}

    def outran(self, news: News, started: dict[str, Rows]) -> bool:
        """Whether a reader's news has rows for a collection that started during the read.

        Newer news may have been read without it, and would leave it with these rows for good.
        """
        return any(news.followed.get(name) is not started.get(name) for name in news.stores)

    def apply(self, news: News, asked: Needs | None = None) -> None:
        rewound = news.head < news.start == self.cursor
        if news.catalog is not None:
            self._adopt(news.catalog)
        newer = rewound or news.head > self.cursor
        for name, heard in news.stores.items():
            rows = self.stores.get(name)
            if rows is None or rows is not news.followed.get(name):
                continue
            if newer:
                self._apply_changes(rows, heard, 0 if rewound else self.cursor)
            values, whole = heard.values, heard.whole
            if not newer and news.head < self.cursor:
                # It was overtaken. Only for rows that were asked for, and so held meanwhile, does
                # memory know whether they have changed since.
                asked = asked or Needs()
                values = {key: values[key] for key in asked.keys.get(rows, ())}
                whole = whole if rows in asked.whole else None
            if whole is not None and not rows.complete:
                rows.learn_all(whole)
                if not rows.on_demand:
                    rows.happen("ready")
            elif not rows.complete:
                rows.learn(values)
        if newer:
            self.cursor = news.head

    def _apply_changes(self, rows: Rows, heard: StoreNews, cursor: int) -> None:
        if heard.reset is not None and heard.reset > cursor:
            if heard.whole is not None and not rows.on_demand:
                rows.truncate(heard.whole)
                return
            rows.reset()
        first_kinds = {key: kind for seq, kind, key in reversed(heard.entries) if seq > cursor}
        if rows.on_demand:
            rows.learn({k: None if v == Logged.INSERT else UNSEEN for k, v in first_kinds.items()})
        rows.receive({key: value for key, value in heard.values.items() if key in first_kinds})

    def _adopt(self, catalog: Catalog) -> None:
        """Stores and indexes are only ever added while a connection is open."""
        for name, store in catalog.items():
            known = self.catalog.get(name, store)
            self.catalog[name] = replace(store, indexes={**known.indexes, **store.indexes})
            if name in self._assumed_keys and (rows := self.stores.get(name)):
                self._assumed_keys.remove(name)
                if rows.codec.key != store.key:
                    rows.codec.key = store.key
