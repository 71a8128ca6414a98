"""The rows that queries read: one mutable set of records, with its indexes kept in step."""

from collections.abc import Mapping
from typing import TypeAlias

from localsync._values.keys import Key
from localsync._values.records import Record, Shape, same

Delta: TypeAlias = dict[Key, tuple[Record | None, Record | None]]
"""Key -> (old, new), where None is "no row"."""


class Table:
    """Records by key. Changes gather until `take_delta`, so observers see only net effects."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.records: dict[Key, Record] = {}
        self._before: dict[Key, Record | None] = {}

    @property
    def observed(self) -> bool:
        """Whether a live query needs this table's deltas."""
        return False

    def write(self, changes: Mapping[Key, Record | None], *, quiet: bool = False) -> None:
        """Set or remove rows. `quiet` leaves them out of the next delta."""
        records = self.records
        for key, new in changes.items():
            old = records.get(key)
            if old is new:
                continue
            if not quiet:
                self._before.setdefault(key, old)
            if new is None:
                del records[key]
            else:
                records[key] = new

    def take_delta(self) -> Delta:
        """The net changes since the last call."""
        before, self._before = self._before, {}
        get = self.records.get
        return {key: (old, new) for key, old in before.items() if not same(old, new := get(key))}

    def drop_delta(self) -> None:
        """Forget the changes since the last delta, when nobody observes them."""
        self._before = {}

    def feed(self, delta: Delta) -> None:
        """Pass a delta on to the live queries that read this table."""

    def settle(self) -> None:
        """Bring the live queries that were fed up to date."""

    def clear(self) -> None:
        self.records, self._before = {}, {}
