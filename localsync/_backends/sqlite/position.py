"""A connection's place in the commit order. This alone moves it, and the collections with it."""

import asyncio
from collections.abc import Mapping

from localsync._backends.sqlite.catalog import KnownStores
from localsync._backends.sqlite.ordering import StoreUpdate, is_commit_overtaken, weigh
from localsync._backends.sqlite.replicated import KnownReplication
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._storage.commit import Stored
from localsync._storage.history import origin_of
from localsync._storage.news import Interest, News, Request
from localsync._values.keys import Key
from localsync._values.records import Record

_EAGER = Interest(eager=True)
_EVERY_ROW = Interest(eager=False)
_MOST_FILTERS = 16  # each costs a statement, so beyond this it is cheaper to read every changed row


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
        interests = self._interests()
        if again:
            interests = {name: Interest(interest.eager) for name, interest in interests.items()}
        keys = {state.name: keys for state, keys in needs.keys.items()}
        whole = [state.name for state in needs.whole]
        return Request(self.cursor, interests, keys, whole, self._replication.summary)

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
            _apply_changes(self._collections[name], store)
        self._move_to(update.cursor)
        for state, keys in needs.keys.items():
            rows = news.stores[state.name].rows
            cache = state.rows.cache
            if update.overtaken:
                keys = [key for key in keys if not cache.has_missed(key)]
            state.rows.learn({key: rows[key] for key in keys})
        for state in needs.whole:
            # A collection that is loading keeps every change, and an on-demand one does not.
            if not (update.overtaken and state.on_demand):
                _apply_load(state, news.stores[state.name].whole or {})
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

    def _adopt_catalog(self, news: News, next_cursor: int) -> None:
        origin = origin_of(next_cursor)
        if news.catalog is not None and origin_of(news.head) == origin:
            self._stores.adopt(news.catalog, afresh=origin != origin_of(self.cursor))

    def _move_to(self, cursor: int) -> None:
        if cursor != self.cursor and self._moved is not None:
            self._moved.set()
            self._moved = None
        self.cursor = cursor

    def _interests(self) -> dict[str, Interest]:
        return {
            name: _interest(state)
            for name, state in self._collections.items()
            if state.status.phase != "idle"
        }


def _interest(state: CollectionState) -> Interest:
    if not state.on_demand:
        return _EAGER
    audience = state.audience
    if audience.wants_every_row or len(audience.searches) > _MOST_FILTERS:
        return _EVERY_ROW
    queries = frozenset(search.head for search in audience.searches)
    return Interest(eager=False, queries=queries, codec=state.codec)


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
