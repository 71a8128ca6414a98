"""Decodes large news in slices, so that little is left for the one event that applies it.

It changes nothing that a reader could see, and decides nothing. To the rules in `ordering`, news
that waited here is news that was slow to arrive. If it is overtaken, the work is merely wasted.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import TypeAlias

from localsync._backends.engine import Engine
from localsync._backends.sqlite.position import Position
from localsync._query.indexes import AT_ONCE
from localsync._query.pace import in_slices
from localsync._query.table import Delta
from localsync._state.collection import CollectionState
from localsync._state.rows import UNSEEN
from localsync._storage.layout import Logged
from localsync._storage.news import News, StoreNews
from localsync._values.bulk import collector_paused
from localsync._values.keys import Key
from localsync._values.records import Record, same

Coming: TypeAlias = Iterator[tuple[Key, tuple[Record | None, Record | None]]]
"""The items of a delta, each worked out only when it is asked for."""

_NOTHING_TO_DO = nullcontext()


class Decoder:
    def __init__(self, engine: Engine, position: Position) -> None:
        self._engine = engine
        self._position = position
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Several reads may bring one commit. The first decodes it, and so overtakes the others."""

    def would_stall(self, news: News) -> bool:
        """Whether applying it as it is would decode many rows."""
        return bool(self._concerned(news, for_indexes=False))

    def ahead_of(self, news: News, *, for_indexes: bool) -> AbstractAsyncContextManager[None]:
        """For a block that applies the news. Entering raises if the connection closes meanwhile.

        Indexes can catch up afterwards too, so `for_indexes` is only for news that no one awaits.
        """
        states = self._concerned(news, for_indexes) if news.stores else None
        return self._decoded(states, news, for_indexes) if states else _NOTHING_TO_DO

    @asynccontextmanager
    async def _decoded(
        self, states: list[CollectionState], news: News, for_indexes: bool
    ) -> AsyncIterator[None]:
        made: list[object] = []
        async with AsyncExitStack() as stack:
            stack.callback(self._free_gradually, made)
            for state in states:
                await stack.enter_async_context(self._turns[state.name])
                stack.callback(_forget, state)
                try:
                    await self._decode(state, news, for_indexes, made)
                except Exception as fault:
                    self._engine.publisher.report_fault(fault)
            self._engine.check_open()
            yield

    def _concerned(self, news: News, for_indexes: bool) -> list[CollectionState]:
        """By name, so that no two reads wait for each other's turns."""
        large = sorted(name for name, heard in news.stores.items() if _is_large(heard))
        states = (self._engine.collections.get(name) for name in large)
        return [
            state
            for state in states
            if state is not None and (state.audience.describers or _needs_data(state, for_indexes))
        ]

    async def _decode(
        self, state: CollectionState, news: News, for_indexes: bool, made: list[object]
    ) -> None:
        heard = news.stores[state.name]
        if heard.whole is None or state.on_demand:
            coming = _changes(state, heard, self._position.cursor)
        else:
            coming = _differences(state, heard.whole)
        async for some in in_slices(coming):
            if not self._can_be_of_use(news, state):
                return
            delta = dict(some)
            if _needs_data(state, for_indexes):
                _decode_for_queries(state, delta)
            made.append(delta)
            made += [describer.foresee(delta) for describer in list(state.audience.describers)]

    def _free_gradually(self, made: list[object]) -> None:
        """Freeing all the old rows and the listeners' copies would take as long as the event."""
        if made and self._engine.home.is_here():
            made.pop()
            self._engine.home.loop.call_soon(self._free_gradually, made)

    def _can_be_of_use(self, news: News, state: CollectionState) -> bool:
        if self._engine.closure.reason is not None or self._engine.home.is_forked:
            return False
        is_its_load = state.name in news.request.whole and not state.rows.cache.complete
        return not state.has_ended and (is_its_load or news.head > self._position.cursor)


def _is_large(heard: StoreNews) -> bool:
    changed_rows = min(len(heard.entries), len(heard.rows))
    return max(changed_rows, len(heard.whole or ())) > AT_ONCE


def _needs_data(state: CollectionState, for_indexes: bool) -> bool:
    view = state.rows.view
    return view.feeds_rows or (for_indexes and view.indexes_rows)


def _changes(state: CollectionState, heard: StoreNews, cursor: int) -> Coming:
    cache = state.rows.cache
    seen: set[Key] = set()
    for position, kind, key in heard.entries:
        if position <= cursor or key in seen or key not in heard.rows:
            continue
        seen.add(key)
        old, new = cache.records.get(key), heard.rows[key]
        if state.on_demand and kind != Logged.INSERT and not cache.knows(key):
            old = UNSEEN
        if not same(old, new):
            yield key, (old, new)


def _differences(state: CollectionState, whole: dict[Key, Record]) -> Coming:
    cache = state.rows.cache
    for key, new in whole.items():
        old = cache.records.get(key)
        if not same(old, new):
            yield key, (old, new)
    for key in cache.records.keys() - whole.keys():
        yield key, (cache.records.get(key), None)


def _decode_for_queries(state: CollectionState, delta: Delta) -> None:
    """Each record keeps the result."""
    codec = state.codec
    with collector_paused(len(delta), typed=codec.schema is not None):
        for key, versions in delta.items():
            for record in versions:
                if record is not None and record is not UNSEEN:
                    codec.data(key, record)


def _forget(state: CollectionState) -> None:
    for describer in list(state.audience.describers):
        describer.forget()
