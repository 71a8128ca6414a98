"""What a query on an on-demand collection needs of its backend."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from localsync._query.head import Head
from localsync._query.indexes import Terms
from localsync._query.plans import Plan
from localsync._query.ranks import Rank
from localsync._state.backend import Backend
from localsync._state.collection import CollectionState
from localsync._values.keys import Key
from localsync._values.records import Record


class Selection(Protocol):
    """A query's candidates in a snapshot."""

    @property
    def done(self) -> bool: ...

    async def read(self, size: int) -> dict[Key, Record]: ...

    def frontier(self) -> Rank | None:
        """The rank up to which every match will have come, after `stop` and the reads left."""

    def stop(self) -> None: ...

    def keep_tally(self) -> None:
        """Before the first `read`, if a `plan` is to follow."""

    async def plan(self) -> Plan: ...


class Snapshot(Protocol):
    """The stores at one point. Its first read takes it, after which no collection is older."""

    @property
    def is_current(self) -> bool:
        """Whether the collections' committed rows are as of that point too."""

    def search(self, state: CollectionState, head: Head, *, is_last: bool) -> Selection:
        """One at a time. If it `is_last`, the snapshot ends with it."""

    async def begin(self) -> None:
        """Take it, and read no row."""

    async def count(self, state: CollectionState, but: Collection[Key]) -> int:
        """The number of rows in a store, other than those with these keys."""

    async def count_candidates(self, state: CollectionState, head: Head, most: int) -> list[int]:
        """How many rows each index that serves a head has for it, up to `most`."""

    async def row(self, state: CollectionState, key: Key) -> Record | None:
        """The snapshot ends with this."""


class SearchableBackend(Backend, Protocol):
    """One whose collections can be on-demand."""

    async def define(self, state: CollectionState) -> None:
        """Make the store and its declared indexes."""

    def indexes_of(self, state: CollectionState) -> list[Terms]:
        """The declared indexes that storage can have."""

    def is_whole(self, state: CollectionState) -> bool:
        """Whether the store has its declared indexes and its triggers, as far as is known."""

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]: ...
