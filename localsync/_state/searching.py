"""What a query on an on-demand collection needs of its backend."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from localsync._query.head import Head
from localsync._query.indexes import Terms
from localsync._query.ranks import Rank
from localsync._query.sources import Plan
from localsync._state.backend import Backend
from localsync._state.collection import CollectionState
from localsync._values.keys import Key
from localsync._values.records import Record


class Selection(Protocol):
    """A query's candidates in one snapshot. After the first `read` the collection is no older."""

    @property
    def done(self) -> bool: ...

    async def read(self, size: int) -> dict[Key, Record]: ...

    def frontier(self) -> Rank | None:
        """The rank up to which every match will have come, after `stop` and the reads left."""

    def stop(self) -> None: ...

    def keep_tally(self) -> None:
        """Before the first `read`, if a `plan` is to follow."""

    async def plan(self) -> Plan: ...

    async def begin(self) -> None:
        """Take the snapshot and read no row, for a `count`."""

    async def count(self, but: Collection[Key]) -> int:
        """The number of rows in the whole store, other than those with these keys."""


class SearchableBackend(Backend, Protocol):
    """One whose collections can be on-demand."""

    async def define(self, state: CollectionState) -> None:
        """Make the store and its declared indexes."""

    def indexes_of(self, state: CollectionState) -> list[Terms]:
        """The declared indexes that storage can have."""

    def select(self, state: CollectionState, head: Head) -> AbstractAsyncContextManager[Selection]:
        """Search the store."""
