"""What readers go on seeing of a collection after its connection has closed.

Its last writes still have to be decided against the newest rows, so news still reaches the cache.
But only those writes' own rows may be published. The mask keeps the old version of every other.
"""

from collections.abc import Iterable

from localsync._state.cache import Cache
from localsync._state.closure import Closure
from localsync._values.keys import Key
from localsync._values.records import Record


class Mask:
    def __init__(self, cache: Cache, closure: Closure) -> None:
        self._cache = cache
        self._closure = closure
        self.hidden: dict[Key, Record | None] = {}
        """For each row that others changed since the closure, the version from before."""

    @property
    def is_on(self) -> bool:
        return self._closure.reason is not None

    def shown(self, key: Key) -> Record | None:
        """The committed row that readers may know of."""
        if key in self.hidden:
            return self.hidden[key]
        return self._cache.records.get(key)

    def shown_rows(self) -> dict[Key, Record]:
        rows = self._cache.records | self.hidden
        return {key: record for key, record in rows.items() if record is not None}

    def hide(self, keys: Iterable[Key]) -> None:
        """These rows are about to change in the cache."""
        for key in keys:
            self.hidden.setdefault(key, self._cache.records.get(key))

    def reveal(self, keys: Iterable[Key]) -> None:
        if self.hidden:
            for key in keys:
                self.hidden.pop(key, None)
