"""A connection's place in the commit order. This alone moves it, and the collections with it."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from localsync._backends.sqlite.catalog import KnownStores
from localsync._backends.sqlite.ordering import StoreUpdate, is_commit_overtaken, weigh
from localsync._backends.sqlite.replicated import KnownReplication
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._storage.commit import Stored
from localsync._storage.finding import Sought
from localsync._storage.history import origin_of
from localsync._storage.news import Interest, News, Request
from localsync._values.keys import Key
from localsync._values.records import Record

_EAGER = Interest(eager=True)
_MOST_FILTERS = 16  # each costs a statement, so beyond this it is cheaper to read every changed row
_MOST_SPARE_ROWS = 200


class Position:
    def __init__(
        self,
        cursor: int,
        collections: Mapping[str, CollectionState],
        stores: KnownStores,
        replication: KnownReplication,
    ) -> None:
        self.cursor = cursor
        self._collections = collections
        self._stores = stores
        self._replication = replication
        self._moved: asyncio.Event | None = None

    async def until_moved_from(self, position: int) -> None:
        while self.cursor == position:
            if self._moved is None:
                self._moved = asyncio.Event()
            await self._moved.wait()

    def cut_off(self) -> list[CollectionState]:
        """The collections that follow a store whose changes do not all reach the log."""
        found = (self._collections.get(name) for name in self._stores.unlogged)
        return [state for state in found if state is not None and state.status.phase != "idle"]

    def request(self, needs: Needs, *, again: bool = False) -> Request:
        """The caller holds the keys of `needs` until the news is applied.

        One that is made `again` asks for every changed row, or queries that kept starting could
        keep it from ever being enough.
        """
        searches = self._seek(needs) if needs.extents else ()  # first, as it adds interests
        interests = self._interests()
        if again:
            interests = {name: replace(each, queries=None) for name, each in interests.items()}
        if not needs:
            return Request(self.cursor, interests, {}, (), self._replication.summary)
        keys = {state.name: keys for state, keys in needs.keys.items()}
        whole = [state.name for state in needs.whole]
        counts = [state.name for state in needs.counts]
        marks = {state.name: state.rows.cache.mark for state in (*needs.whole, *needs.counts)}
        summary = self._replication.summary
        return Request(self.cursor, interests, keys, whole, summary, searches, counts, marks)

    def apply(self, news: News, needs: Needs) -> bool:
        """Inside an event: take in what `ordering` allows. False if it must be asked for again."""
        is_eventful = bool(news.stores) or news.catalog is not None
        update = weigh(news, self.cursor, self._interests() if is_eventful else {})
        if update is None:
            return False
        self._adopt_catalog(news, update.cursor)
        if update.cursor != self.cursor:
            self._replication.adopt(news.summary)
        for name, store in update.stores.items():
            state = self._collections[name]
            _apply_changes(state, store)
            state.rows.cache.extents.note_count(news.stores[name].count)
        self._move_to(update.cursor)
        for state, keys in needs.keys.items():
            rows = news.stores[state.name].rows
            cache = state.rows.cache
            if update.overtaken:
                keys = [key for key in keys if not cache.has_missed(key)]
            state.rows.learn({key: rows[key] for key in keys})
        for state in needs.counts:
            if _is_current(state, news, overtaken=update.overtaken):
                state.rows.cache.extents.note_count(news.stores[state.name].count)
        for state in needs.whole:
            # A collection that is loading keeps every change, and an on-demand one does not.
            if not state.on_demand or _is_current(state, news, overtaken=update.overtaken):
                _apply_load(state, news.stores[state.name].whole or {})
        if needs.extents:
            _answer_queries(news, needs, overtaken=update.overtaken)
        return True

    def pass_own_commit(
        self, stored: Stored, replacement: tuple[CollectionState, Mapping[Key, Record]] | None
    ) -> bool:
        """Inside an event, after the commit's news. True if the commit has been overtaken.

        If that news could not be applied, the cursor stays, and later news brings the commit again.
        """
        overtaken = is_commit_overtaken(stored.news, self.cursor)
        self._adopt_catalog(stored.news, self.cursor)
        if replacement is not None:
            state, records = replacement
            if state.on_demand:
                changed_anything = stored.head != stored.news.head
                if changed_anything and not overtaken:
                    state.rows.reset(own=True)
            elif overtaken:
                state.rows.learn_all(records)
            else:
                state.truncate(records, own=True)
            state.happen("ready")
        if self.cursor == stored.news.head:
            self._move_to(stored.head)
            if stored.summary is not None:
                self._replication.adopt(stored.summary)
        return overtaken

    def _seek(self, needs: Needs) -> list[Sought]:
        """A search brings rows to spare for those that pending writes hide, or are about to."""
        searches = []
        wanted = {extent: extent.rows_wanted for extent in needs.extents}
        in_all = sum(wanted.values())
        for extent, state in needs.extents.items():
            cache = state.rows.cache
            hidden = in_all - wanted[extent] + len(state.rows.overlay.written)
            head = cache.extents.seek(extent, spare=1 + min(hidden, _MOST_SPARE_ROWS))
            stored = self._stores.catalog.get(state.name)
            indexes = () if stored is None else stored.indexes
            searches.append(Sought(state.codec, head, indexes, cache.resets))
        return searches

    def _adopt_catalog(self, news: News, next_cursor: int) -> None:
        if news.catalog is None:
            return
        origin = origin_of(next_cursor)
        if origin_of(news.head) == origin:
            self._stores.adopt(news.catalog, afresh=origin != origin_of(self.cursor))

    def _move_to(self, cursor: int) -> None:
        if cursor != self.cursor and self._moved is not None:
            self._moved.set()
            self._moved = None
        self.cursor = cursor

    def _interests(self) -> dict[str, Interest]:
        return {
            name: _on_demand_interest(state) if state.on_demand else _EAGER
            for name, state in self._collections.items()
            if state.status.phase != "idle"
        }


def _on_demand_interest(state: CollectionState) -> Interest:
    audience, extents = state.audience, state.rows.cache.extents
    counts = bool(extents.count_holders)
    if audience.wants_every_row or len(audience.searches) + len(extents.following) > _MOST_FILTERS:
        return Interest(eager=False, counts=counts)
    queries = frozenset(search.head for search in audience.searches)
    queries |= {extent.head for extent in extents.following}
    return Interest(eager=False, queries=queries, codec=state.codec, counts=counts)


def _answer_queries(news: News, needs: Needs, *, overtaken: bool) -> None:
    """By the rules of `_state/extents.py`. What is left unanswered is asked for again."""
    answers = zip(needs.extents.items(), news.request.searches, news.found, strict=True)
    for (extent, state), sought, found in answers:
        cache = state.rows.cache
        if not overtaken or cache.resets == sought.resets:
            state.rows.learn(cache.extents.fill(extent, sought, found))


def _is_current(state: CollectionState, news: News, *, overtaken: bool) -> bool:
    """Whether the store is still as the news found it. Commits to other stores do not matter."""
    return not overtaken or state.rows.cache.mark == news.request.marks[state.name]


def _apply_changes(state: CollectionState, update: StoreUpdate) -> None:
    if update.whole is not None:
        state.truncate(update.whole)
        return
    if update.reset:
        state.rows.reset()
    state.rows.receive(update.rows, existed=update.existed)
    state.rows.skip(update.unread)


def _apply_load(state: CollectionState, records: Mapping[Key, Record]) -> None:
    if not state.rows.cache.complete:
        state.rows.learn_all(records)
        if not state.on_demand:
            state.happen("ready")
