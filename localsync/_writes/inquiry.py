"""What one write asks of on-demand stores for its queries, from run to run.

A run that lacks an extent asks for it. Each of these ways to go on lacking one must come to an end:

- **The extent is too short,** as earlier writes took its rows or Python refused them. The next is
  several times as long.
- **The query differs at each run,** as one that reads the clock does. A bound that moves is moved
  well ahead. If that does not do, what differs is left out, and at last the whole filter.
- **Each query depends on the one before.** That is no fault, and costs a run for each. It is told
  from the case above by the query's place in its run.

Nothing here bears on what a query gives: `_state/extents.py` has the rules for that.
"""

from collections.abc import Hashable
from typing import NamedTuple

from localsync._query.head import Head
from localsync._query.implication import is_same_order, widened
from localsync._state.collection import CollectionState
from localsync._state.extents import Extent

_GROWTH = 8
_SHORT_WHILE_SHARED = 3  # after so many short extents, it no longer shares a wider query's
_DRIFTS_TO_DROP = 4
_DRIFTS_TO_READ_ALL = 7


class _Miss(NamedTuple):
    """The latest time that the query at some place in the run was not answered."""

    head: Head
    extent: Extent
    is_sure: bool
    """Whether no blind write lay beneath, whose rows may give the next run reason to differ."""
    shortfalls: int = 0
    drifts: int = 0


class Inquiry:
    def __init__(self) -> None:
        self._held: dict[CollectionState, set[Extent]] = {}
        self._misses: dict[Hashable, _Miss] = {}

    def hold(self, state: CollectionState, extent: Extent) -> None:
        """Until the write is decided, so that a rerun finds it."""
        self._held.setdefault(state, set()).add(extent)
        extent.holders.setdefault(self, 0)

    def hold_count(self, state: CollectionState) -> None:
        self._held.setdefault(state, set())
        state.rows.cache.extents.count_holders.add(self)

    def release(self) -> None:
        held, self._held, self._misses = self._held, {}, {}
        for state, extents in held.items():
            state.rows.cache.extents.release(self, extents)
            state.publisher.note_rows(state.rows)  # which sweeps

    def ask(self, state: CollectionState, head: Head, place: int | None, is_sure: bool) -> Extent:
        """A query has no `place` if its run was blind already, and may have made it in error."""
        last = self._misses.get((state, place))
        wanted, shortfalls, drifts = head, 0, 0
        if last is not None:
            shortfalls, drifts = last.shortfalls, last.drifts
            if not last.extent.is_awaited:
                if last.extent.is_for(head):
                    shortfalls += 1
                elif last.is_sure:
                    drifts += 1
            wanted = _anticipate(last.head, head, drifts)
        extents = state.rows.cache.extents
        extent = extents.ask(state.codec, wanted, may_widen=shortfalls < _SHORT_WHILE_SHARED)
        self.hold(state, extent)
        rows = (wanted.need or 0) * _GROWTH**shortfalls
        extent.holders[self] = max(extent.holders[self], rows)
        if last is not None and last.extent.is_awaited:  # this run has learnt nothing new
            self._misses[state, place] = last._replace(extent=extent)
        elif place is not None:
            self._misses[state, place] = _Miss(head, extent, is_sure, shortfalls, drifts)
        return extent


def _anticipate(old: Head, new: Head, drifts: int) -> Head:
    """A head whose rows include the new one's, and probably the next run's."""
    if drifts >= _DRIFTS_TO_READ_ALL:
        return Head(None, (), None)
    if drifts < _DRIFTS_TO_DROP:
        return Head(widened(old.where, new.where, drop=False), new.terms, new.need, new.after)
    where = widened(old.where, new.where, drop=True)
    if is_same_order(old.terms, new.terms):
        return Head(where, new.terms, new.need)
    return Head(where, (), None)
