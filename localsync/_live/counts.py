"""The number of rows in an on-demand store at one moment, with its pending writes.

The moment is when a snapshot's news has been taken in. Memory then has the newer version of each
row that has changed since, or that has a pending write, and the snapshot counts all the others.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from localsync._query.head import Head
from localsync._query.plans import Plan
from localsync._state.collection import CollectionState
from localsync._state.searching import SearchableBackend
from localsync._values.keys import Key


class StoreCount:
    head = Head(None, (), None)

    def __init__(self, state: CollectionState, backend: SearchableBackend) -> None:
        self._state = state
        self._backend = backend
        self._count = 0
        self.plan = Plan(None, 0)
        self.ready = False

    def count(self) -> int:
        return self._count

    async def load(self) -> None:
        await self._backend.define(self._state)
        while not self.ready:
            await self._try_to_count()

    def restart(self) -> None:
        """It looks for a reset itself."""

    def close(self) -> None:
        """It holds nothing once `load` has ended."""

    async def _try_to_count(self) -> None:
        """A reset that comes before the moment makes the snapshot useless."""
        rows = self._state.rows
        async with self._backend.snapshot() as snapshot:
            resets = rows.cache.resets
            with self._hearing_changes() as changed:
                await snapshot.begin()
                newer = {*changed, *rows.overlay.written}
                in_memory = len(newer & rows.view.records.keys())
            if rows.cache.resets == resets:
                self._count = in_memory + await snapshot.count(self._state, but=newer)
                self.ready = True

    @contextmanager
    def _hearing_changes(self) -> Iterator[set[Key]]:
        """Meanwhile, every row that changes is read and kept."""
        state = self._state
        state.audience.searches[self] = None
        changed = state.rows.open_journal()
        try:
            yield changed
        finally:
            state.audience.searches.pop(self, None)
            with state.publisher:
                state.rows.close_journal(changed)
