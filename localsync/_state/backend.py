"""What a collection needs of whatever feeds and stores it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Protocol

import msgspec

from localsync._state.collection import CollectionState
from localsync._state.extents import Extent
from localsync._state.overlay import TOP
from localsync._values.keys import Key
from localsync._values.records import Record


class Needs(msgspec.Struct, eq=False):
    """What memory lacks: some rows of some collections, others whole, and what queries ask."""

    keys: dict[CollectionState, Collection[Key]] = {}
    whole: set[CollectionState] = set()
    extents: dict[Extent, CollectionState] = {}
    counts: set[CollectionState] = set()

    def __bool__(self) -> bool:
        return bool(self.keys or self.whole or self.extents or self.counts)

    @property
    def states(self) -> set[CollectionState]:
        return {*self.keys, *self.read_at_length}

    @property
    def read_at_length(self) -> set[CollectionState]:
        """Those whose part may cost by the size of the store."""
        return {*self.whole, *self.extents.values(), *self.counts}

    def add(
        self,
        state: CollectionState,
        keys: Collection[Key],
        extents: Iterable[Extent],
        *,
        whole: bool,
        count: bool,
    ) -> None:
        """Add what memory lacks of all that is wanted of one store.

        A whole store answers everything else. An on-demand one is whole only until the event ends,
        so it is asked for even while it is. What is `unmet` tells whether a run can have it now.
        """
        cache = state.rows.cache
        if whole and (state.on_demand or not cache.complete):
            self.whole.add(state)
        elif not cache.complete:
            unknown = [key for key in keys if key not in cache.records]
            if unknown:
                self.keys[state] = unknown
            self.extents |= {extent: state for extent in extents if extent.is_awaited}
            if count and cache.extents.count is None and cache.extents.count_holders:
                self.counts.add(state)

    def unmet(self) -> Needs:
        """The part that memory lacks at this moment."""
        needs = Needs()
        for state in self.states:
            if not state.rows.cache.complete:
                keys = self.keys.get(state, ())
                extents = [extent for extent, owner in self.extents.items() if owner is state]
                whole, count = state in self.whole, state in self.counts
                needs.add(state, keys, extents, whole=whole, count=count)
        return needs


class Backend(Protocol):
    async def load(self, state: CollectionState) -> None:
        """Feed a collection that has started, and make it ready or say why not."""

    def retry(self, state: CollectionState) -> None:
        """Inside an event: someone awaits a collection that is in error."""

    async def refresh(
        self, needs: Needs, then: Callable[[], object] | None = None, *, urgent: bool = False
    ) -> None:
        """Catch up, bring in what is needed, and call `then` in that same event.

        What is `urgent` holds up a write, and so must not wait for queries of other stores.
        """

    async def apply_rules(self, state: CollectionState) -> None:
        """A collection that is ready is awaited: make good any rule that was named since."""

    async def export(self, state: CollectionState) -> Mapping[Key, Record | None]:
        """The committed rows."""

    def halt(self, error: Exception) -> None:
        """Inside an event, after a fault: store nothing more, and give each write its outcome."""


async def fetch(state: CollectionState, backend: Backend, key: Key) -> Record | None:
    """One row of a collection that is ready."""
    if not state.on_demand:
        return state.rows.view.records.get(key)
    found: list[Record | None] = []

    def take() -> None:  # before the event ends, and the row is let go
        found.append(state.rows.beneath(TOP, key))

    await backend.refresh(Needs({state: [key]}), then=take)
    state.check_open()
    return found[0]


async def preload(state: CollectionState, backend: Backend) -> None:
    """Start a collection or try it again, and wait until it is ready."""
    state.check_open()
    if state.status.phase == "idle":
        with state.publisher:
            state.start()
    elif state.status.phase == "error":
        with state.publisher:
            backend.retry(state)
    while state.status.shown == "loading":
        await state.status_published()
    state.check_open()
    if state.status.error is not None:
        raise state.status.error
    await backend.apply_rules(state)
