"""The source of a query on an on-demand collection: the matching rows, read from storage.

The rows come from a snapshot, while the collection moves on. A key that changes meanwhile is
journalled, and memory's version of it counts, so nothing falls between the snapshot and the log.
"""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from localsync._collection.rows import Rows
from localsync._errors import ConnectionClosedError
from localsync._query.operators import Changes
from localsync._query.ranks import Rank
from localsync._query.sources import Head, Plan, Source, ample
from localsync._values.keys import Key
from localsync._values.records import Record

_PAGE = 500  # rows decided between two turns of the event loop


class Selection(Protocol):
    """The candidates in one snapshot. After the first `read` the collection is no older."""

    @property
    def done(self) -> bool: ...

    async def read(self, size: int) -> dict[Key, Record]: ...

    def frontier(self) -> Rank | None:
        """The rank up to which every match will have come, after `stop` and the reads left."""

    def stop(self) -> None: ...

    async def plan(self, examined: int) -> Plan: ...


class Storage(Protocol):
    async def define(self, rows: Rows) -> None:
        """Make the store and its declared indexes."""

    def select(self, rows: Rows, head: Head) -> AbstractAsyncContextManager[Selection]: ...


class Subset(Source):
    """One that `follows` holds its rows in the collection, and stays current until it is closed.
    Any other gives the rows of one moment, and keeps only what a `limit` must compare."""

    ready = False

    def __init__(self, rows: Rows, head: Head, *, follows: bool) -> None:
        super().__init__(rows.view, head)
        self._rows, self._follows = rows, follows
        self._storage: Storage = rows.ledger  # type: ignore[assignment]
        self._members = {} if follows or head.need is not None else None
        self._reload: asyncio.Task[None] | None = None

    async def load(self, *, explain: bool) -> None:
        if self._reload is not None:
            await asyncio.wait([self._reload])
        if not self.ready:
            await self._storage.define(self._rows)
            await self._fill(explain)

    def start(self) -> None:
        """Its rows were passed on as they came."""

    def watch(self) -> None:
        if self._leave is None:
            super().watch()
            self._rows.on_reset.add(self._refill)

    def close(self) -> None:
        super().close()
        self._rows.on_reset.discard(self._refill)
        if self._reload is not None:
            self._reload.cancel()
        self.ready = False
        if self._follows and self._members:
            self._replace({}, None)
            self._rows.ledger.publish()

    def _pass(self, changes: Changes) -> None:
        if self._follows and (members := self._members) is not None:
            self._rows.hold([key for key, item in changes.items() if item and key not in members])
            self._rows.release([key for key, item in changes.items() if not item])
        super()._pass(changes)

    def _refill(self) -> None:
        if self.ready and self._follows:
            self.ready = False
            self._reload = self._rows.ledger.reload(self._fill_again())

    async def _fill_again(self) -> None:
        try:
            await self._fill(False)
        except ConnectionClosedError:
            pass  # the collection's end tells the query
        except Exception as error:
            self.fail(error)
        else:
            self.settle()
            self._rows.ledger.publish()

    async def _fill(self, explain: bool) -> None:
        if self._follows:
            self.watch()
        need = self.head.need
        want = need if need is None or not self._follows else ample(need)
        while True:
            with self._rows.journal() as changed:
                if await self._search(want, changed, explain) and not self._is_short():
                    break
            want = want and 2 * want
        self.ready = True

    async def _search(self, want: int | None, changed: set[Key], explain: bool) -> bool:
        """False if the store was reset meanwhile, so that what changed is not known."""
        rows, resets = self._rows, self._rows.resets
        self._replace({}, None)
        size = _PAGE if want is None else min(max(want, 1), _PAGE)
        examined, newer, stopped = 0, None, False
        async with self._storage.select(rows, self.head) as selection:
            while not selection.done:
                page = await selection.read(size)
                examined += len(page)
                self._widen(min(examined, _PAGE))
                if rows.resets != resets and (self._follows or newer is None):
                    return False
                if newer is None:
                    newer = changed if self._follows else {*changed, *rows.pending}
                    self._hear_current({*changed, *rows.pending})
                self._take(page, newer)
                if want is not None and not stopped and self._has(want, selection.frontier()):
                    stopped = True
                    selection.stop()
                size = min(2 * size, _PAGE)
                self.settle()
            if explain:
                self.plan = await selection.plan(examined)
        return not self._follows or rows.resets == resets

    def _take(self, page: Mapping[Key, Record], newer: set[Key]) -> None:
        unchanged = {key: page[key] for key in page if key not in newer} if newer else page
        if not self._follows:
            self.hear(unchanged)
            return
        # A row under a pending write is needed even if it does not show: the write may fail.
        rows, matches = self._rows, self.head.matches(self.table.codec, unchanged)
        rows.learn({key: page[key] for key in unchanged if key in matches or key in rows.pending})
        self._hear_current(set(matches))
        rows.ledger.publish()

    def _hear_current(self, keys: set[Key]) -> None:
        self.hear({key: self.table.records.get(key) for key in keys})

    def _has(self, want: int, frontier: Rank | None) -> bool:
        """Whether enough rows lie within this frontier, which then becomes the subset's."""
        members = self._members or {}
        if frontier is None or len(members) < want:
            return False
        if sum(item[1] is not None and item[1] <= frontier for item in members.values()) < want:
            return False
        self._shorten(frontier if self._frontier is None else min(frontier, self._frontier))
        return True
