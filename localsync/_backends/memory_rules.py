"""The rules of a collection in memory, which has no file to keep them."""

import asyncio
import itertools
import time
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeAlias

from sortedcontainers import SortedDict

from localsync._backends.expiring import LOOK_EVERY, being_renewed
from localsync._errors import ConnectionClosedError
from localsync._state.collection import CollectionState
from localsync._state.overlay import Changes
from localsync._values.codec import decode
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._values.rules import Fields, expiry, is_due, unique_values

_Claim: TypeAlias = tuple[Fields, tuple[Any, ...]]
"""A unique rule, and a row's values for it."""

_Due: TypeAlias = tuple[float, int]
"""A time, and a number that tells apart the rows that share it."""

_AT_ONCE = 2000  # rows deleted between two turns of the loop


class MemoryRules:
    """Every change to the committed rows must pass `admit`."""

    def __init__(self, state: CollectionState) -> None:
        self._state = state
        self._rules = state.codec.rules
        self._holders: dict[_Claim, Key] = {}
        self._claims: dict[Key, list[_Claim]] = {}
        self._schedule: SortedDict[_Due, Key] = SortedDict()
        self._dues: dict[Key, _Due] = {}
        self._next_number = itertools.count().__next__
        self._looking_on: asyncio.AbstractEventLoop | None = None
        """Not a flag, as a loop may end before its timer."""

    def judge(self, changes: Changes, *, replacing: bool = False) -> dict[Key, list[_Claim]]:
        """Raises `UniqueError` if the rows would break a rule once all these are made."""
        claims = {key: self._claims_of(record) for key, record in changes.items()}
        taken: dict[_Claim, Key] = {}
        for key, own in claims.items():
            for claim in own:
                other = taken.setdefault(claim, key)
                holder = self._holders.get(claim, key)
                if not replacing and holder not in changes:
                    other = holder
                if other != key:
                    raise self._state.codec.clash(key, claim[0], other)
        return claims

    def admit(self, changes: Changes, *, replacing: bool = False) -> None:
        """Judge them, and take them to be committed."""
        if not self._rules:
            return
        claims = self.judge(changes, replacing=replacing)
        for key in [*self._claims, *self._dues] if replacing else changes:
            self._forget(key)
        for key, record in changes.items():
            if record is not None:
                self._remember(key, record, claims[key])
        if self._schedule and self._looking_on is not self._state.home.loop:
            self._look_after(LOOK_EVERY)

    def without_due(self, changes: Changes) -> Changes:
        """With a removal in the place of each row that has expired before it is ready."""
        field, now = self._rules.expires, time.time()
        if field is None or self._state.status.phase == "ready":
            return changes
        return {
            key: None if record is None or is_due(field, record.text, now) else record
            for key, record in changes.items()
        }

    def resume(self) -> None:
        """The collection is awaited, maybe on another loop than the one that had its timer."""
        if self._schedule and self._looking_on is not self._state.home.loop:
            self._look_after(LOOK_EVERY)
            self.sweep()

    def sweep(self, most: int | None = None) -> int:
        """Delete the rows that are due, and give their number."""
        state, now = self._state, time.time()
        if self._rules.expires is None or state.has_ended:
            return 0
        spared = being_renewed(state, self._rules.expires, now)
        due = (self._schedule[each] for each in self._schedule.irange(maximum=(now, 2**63)))
        gone = dict.fromkeys(itertools.islice((key for key in due if key not in spared), most))
        if gone:
            self.admit(gone)
            with suppress(ConnectionClosedError), state.publisher:
                state.rows.receive(gone)
        return len(gone)

    def _claims_of(self, record: Record | None) -> list[_Claim]:
        if record is None or not self._rules.unique:
            return []
        row = decode(record.text)
        found = ((fields, unique_values(fields, row)) for fields in self._rules.unique)
        return [(fields, values) for fields, values in found if values is not None]

    def _remember(self, key: Key, record: Record, claims: list[_Claim]) -> None:
        if claims:
            self._claims[key] = claims
            self._holders |= dict.fromkeys(claims, key)
        field = self._rules.expires
        due = None if field is None else expiry(field, record.text)
        if due is not None:
            self._dues[key] = due, self._next_number()
            self._schedule[self._dues[key]] = key

    def _forget(self, key: Key) -> None:
        for claim in self._claims.pop(key, ()):
            del self._holders[claim]
        if key in self._dues:
            del self._schedule[self._dues.pop(key)]

    def _look_after(self, seconds: float) -> None:
        self._looking_on = self._state.home.loop
        self._looking_on.call_later(seconds, self._look, context=Context())

    def _look(self) -> None:
        has_more = self.sweep(_AT_ONCE) == _AT_ONCE
        self._looking_on = None
        if self._schedule and not self._state.has_ended:
            self._look_after(0 if has_more else LOOK_EVERY)
