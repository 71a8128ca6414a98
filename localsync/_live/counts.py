"""The number of rows in an on-demand store at one moment, with its pending writes."""

from localsync._query.sources import Plan
from localsync._state.collection import CollectionState
from localsync._state.searching import SearchableBackend


class StoreCount:
    def __init__(self, state: CollectionState, backend: SearchableBackend) -> None:
        self._state = state
        self._backend = backend
        self._count = 0
        self.plan = Plan(None, 0)
        self.ready = False

    def count(self) -> int:
        return self._count

    async def load(self, *, explain: bool) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass
