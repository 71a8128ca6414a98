"""One listener's changes, made ahead of time where it is known what is coming."""

from typing import Any

from localsync._query.table import Delta
from localsync._state.changes import Change, describe
from localsync._values.keys import Key
from localsync._values.records import RowCodec


class Describer:
    """What was foreseen is only a guess. A change counts if its two records turn up, and once."""

    def __init__(self, codec: RowCodec) -> None:
        self._codec = codec
        self._foreseen: Delta = {}
        self._made: dict[Key, Change[Any]] = {}

    def foresee(self, delta: Delta) -> list[Change[Any]]:
        changes = self._make(delta)
        self._foreseen |= delta
        return changes

    def forget(self) -> None:
        self._foreseen, self._made = {}, {}

    def describe(self, delta: Delta | None) -> list[Change[Any]]:
        foreseen, made = self._foreseen, self._made
        if delta is None or not foreseen:
            return describe(self._codec, delta)
        if delta == foreseen:  # which is usual, and quick to tell
            self.forget()
            return list(made.values())
        self._make({key: pair for key, pair in delta.items() if foreseen.pop(key, None) != pair})
        return [made.pop(key) for key in delta if key in made]

    def _make(self, delta: Delta) -> list[Change[Any]]:
        for key in delta:
            self._made.pop(key, None)
        changes = describe(self._codec, delta)
        self._made |= {change.key: change for change in changes}
        return changes
