"""The source of a query on an on-demand collection: the matching rows, read from storage.

The rows come from a snapshot, while the collection moves on. A key that changes meanwhile is
journalled, and memory's version of it counts, so nothing falls between the snapshot and the log.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextvars import Context
from dataclasses import replace
from typing import Protocol

from localsync._errors import ConnectionClosedError
from localsync._operations.queries.paging import Paging, cut_if_long, next_to_look_up
from localsync._query.head import Head
from localsync._query.lookups import Lookup
from localsync._query.pace import in_slices
from localsync._query.plans import Plan, combined
from localsync._query.prefix import Prefix
from localsync._state.collection import CollectionState
from localsync._state.searching import SearchableBackend
from localsync._values.keys import Key
from localsync._values.records import Record


class Consumer(Protocol):
    """The query that a subset feeds."""

    def settle(self) -> None:
        """It has heard changes, or has finished reading again."""

    def take_page(self) -> None:
        """It has passed on some rows from storage."""

    def fall_behind(self) -> None:
        """It must read storage again, and is not ready until it has."""

    def fail(self, error: Exception) -> None: ...


class Subset:
    """One that `follows` holds its rows in the collection, and stays current until it is closed.

    Any other gives the rows of one moment, and keeps only what a `limit` must compare.
    """

    def __init__(
        self,
        state: CollectionState,
        backend: SearchableBackend,
        head: Head,
        lookup: Lookup | None,
        consumer: Consumer,
        *,
        follows: bool,
    ) -> None:
        self._state = state
        self._rows = state.rows
        self._backend = backend
        self.head = head
        self._lookup = lookup
        self._wants_every_match = False
        self._consumer = consumer
        self._follows = follows
        self.prefix = Prefix(head.need, lookup, keeper=state.rows if follows else None)
        self.plan = Plan(None, 0)
        self.is_reading = False
        self._resets: int | None = None
        """How often the store had been reset when its rows were read. None if they must be."""
        self._leave: Callable[[], None] | None = None
        self._reload: asyncio.Task[None] | None = None

    @property
    def ready(self) -> bool:
        """Whether it has passed on all the rows that its query can see."""
        if self.is_reading or self._resets is None:
            return False
        return self._lookup is None or self._lookup.is_met

    async def load(self, *, explain: bool) -> None:
        while self._reload is not None and not self._reload.done():  # a reset may begin another
            await asyncio.wait([self._reload])
        if not self.ready:
            self.is_reading = True
            await self._backend.define(self._state)
            await self._fill(explain)

    def read_on(self) -> None:
        """In the background."""
        self.is_reading = True
        self._consumer.fall_behind()
        self._reload = self._state.home.spawn(self._fill_again(), Context())

    def want_every_match(self) -> None:
        """Hold them all, whether its join wants them or not, from the next lookup on.

        One may be under way, and would be taken for all the matches if this took effect at once.
        """
        self._wants_every_match = True

    async def let_go(self) -> None:
        """Give up the rows that it holds in slices, where `close` would do so at once."""
        self._resets = None
        if self._follows:
            async for keys in in_slices(list(self.prefix)):
                with self._state.publisher:
                    self.prefix.update(dict.fromkeys(keys), {})

    def close(self) -> None:
        self._resets = None
        self._state.audience.searches.pop(self, None)
        if self._reload is not None:
            self._reload.cancel()
        if self._leave is not None:
            self._leave()
            self._leave = None
            with self._state.publisher:
                self.prefix.clear()

    # What the collection tells it

    def hear(self, records: Mapping[Key, Record | None]) -> None:
        prefix = self.prefix
        prefix.update(records, self.head.matches(self._state.codec, records))
        if prefix.is_short():
            self.restart()
        else:
            cut_if_long(prefix)

    def settle(self) -> None:
        self._consumer.settle()

    def restart(self) -> None:
        """One that is reading already looks at the end for what it missed."""
        if self._follows and not self.is_reading and self._resets is not None:
            self._resets = None
            self.read_on()

    # Reading storage

    async def _fill_again(self) -> None:
        try:
            await self._fill(explain=False)
            with self._state.publisher:
                self._consumer.settle()
        except ConnectionClosedError:
            pass  # the collection's end tells the query
        except Exception as error:
            self._consumer.fail(error)

    async def _fill(self, explain: bool) -> None:
        self._state.audience.searches[self] = None
        if self._follows and self._leave is None:
            self._leave = self._rows.view.watch(self, self.head.equalities())
        try:
            if self._lookup is not None and not await self._read_wanted(self._lookup, explain):
                self._lookup = None
                self.prefix.stop_looking_up()
            if self._lookup is None:
                await self._read_matches(explain)
        except BaseException:
            self._resets = None
            raise
        finally:
            self.is_reading = False

    async def _read_matches(self, explain: bool) -> None:
        want = self.head.need
        if self._follows and want is not None:
            want = self.prefix.ample
        # Meanwhile the store may be reset, or too many rows may leave the prefix.
        while True:
            self._start_over()
            if await self._search(self.head, want, explain) and not self.prefix.is_short():
                return
            if want is not None:
                want *= 2

    async def _read_wanted(self, lookup: Lookup, explain: bool) -> bool:
        """Each search adds to the rows of those before, which it has kept current.

        What comes to be wanted during the last is left to the query, which knows when to give up.
        False if all the matches are to be read instead.
        """
        while not self._wants_every_match:
            if self._resets != self._rows.cache.resets:
                self._start_over()
            if lookup.is_met:
                return True
            head = next_to_look_up(lookup, self.head)
            is_last = lookup.is_met
            if await self._search(head, None, explain) and is_last:
                return True
        return False

    def _start_over(self) -> None:
        self._resets = self._rows.cache.resets
        with self._state.publisher:
            self.prefix.clear()

    async def _search(self, head: Head, want: int | None, explain: bool) -> bool:
        """Read one snapshot. False if a reset has made that useless."""
        rows = self._rows
        with self._state.publisher:
            changed = rows.open_journal()
        try:
            is_whole = await self._read_pages(head, want, changed, explain)
        finally:
            with self._state.publisher:
                rows.close_journal(changed)
        return is_whole and not (self._follows and rows.cache.resets != self._resets)

    async def _read_pages(
        self, head: Head, want: int | None, changed: set[Key], explain: bool
    ) -> bool:
        rows = self._rows
        newer: set[Key] | None = None
        async with self._backend.snapshot() as snapshot:
            selection = snapshot.search(self._state, head, is_last=True)
            if explain:
                selection.keep_tally()
            paging = Paging(selection, self.prefix, want)
            while not selection.done:
                page = paging.note(await selection.read(paging.size))
                # Once one that does not follow has its moment, later changes mean nothing to it.
                if rows.cache.resets != self._resets and (self._follows or newer is None):
                    return False
                with self._state.publisher:
                    if newer is None:
                        newer = self._take_what_is_newer(changed)
                    self._take(page, newer)
                    paging.stop_if_enough()
                    self._consumer.take_page()
            if explain:
                self.plan = combined([self.plan, await selection.plan()])
        return True

    def _take_what_is_newer(self, changed: set[Key]) -> set[Key]:
        """Pass on the rows for which memory counts. Give the keys to ignore in the snapshot."""
        in_memory = {*changed, *self._rows.overlay.written}
        if in_memory:
            self.plan = replace(self.plan, examined=self.plan.examined + len(in_memory))
            self._hear_current(in_memory)
        return changed if self._follows else in_memory

    def _take(self, page: Mapping[Key, Record], newer: set[Key]) -> None:
        if newer:
            # A row that was logged with the value that memory had for it made no news of its own.
            if self._follows:
                self._hear_current(page.keys() & newer)
            page = {key: record for key, record in page.items() if key not in newer}
        if not self._follows:
            self.hear(page)
            return
        # A row under a pending write is needed even if it does not show: the write may fail.
        matches = self.head.matches(self._state.codec, page)
        written = self._rows.overlay.written
        self._rows.learn({key: page[key] for key in page if key in matches or key in written})
        self._hear_current(matches)

    def _hear_current(self, keys: Iterable[Key]) -> None:
        records = self._rows.view.records
        self.hear({key: records.get(key) for key in keys})
