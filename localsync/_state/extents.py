"""What pending writes know of an on-demand store beyond single rows, so that they can query it.

An *extent* is a promise: memory has every committed row that passes a filter, up to a frontier in
an order, as of the cursor. It is *asked* for by a run that lacked it, *sought* from when a request
first carries it, *ready* when its rows have come, and *over* after a reset or its last holder.

1. **From when it is sought, it hears every change.** Its filter is among the collection's
   interests, so a changed row is either taken in, and held here if it matches, or cannot match.
2. **So memory wins.** Of a search's rows, those that changed since it was sought are ignored. The
   others are current however late they come, unless a reset has overtaken them.
3. **The number of rows** cannot be followed through the log. While a write holds it, all news of
   the store counts afresh, and any other change but our own commit makes it unknown.
4. **A query that these do not answer is never guessed.** Its run is blind.

That makes a query right as of the cursor. It then depends on the whole store, as a query of a
loaded collection does, and storage checks it in the same way.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Literal, TypeAlias

from sortedcontainers import SortedList

from localsync._query.head import Head
from localsync._query.implication import implies, is_same_order
from localsync._query.prefix import Keeper
from localsync._query.ranks import Rank
from localsync._state.overlay import Changes
from localsync._storage.finding import Found, Sought
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec

Stage: TypeAlias = Literal["asked", "sought", "ready", "over"]

_MOST_TO_JOIN = 16  # how many of the latest unsought extents a new query is compared with


class Extent:
    def __init__(self, codec: RowCodec, head: Head, keeper: Keeper) -> None:
        self.head = head
        self.stage: Stage = "asked"
        self.holders: dict[object, int] = {}
        """With the number of rows that each has asked for, under a limit."""
        self._codec = codec
        self._key_fields = codec.key
        self._keeper = keeper
        self._frontier: Rank | None = None
        """None if it has every match."""
        self._members: dict[Key, Rank | None] = {}
        self._in_order: SortedList[tuple[Rank, Key]] = SortedList()
        """The members again, under a limit."""
        self._changed: set[Key] = set()
        """While it is sought."""

    @property
    def is_awaited(self) -> bool:
        return self.stage in ("asked", "sought")

    @property
    def rows_wanted(self) -> int:
        return sum(self.holders.values())

    def is_for(self, head: Head) -> bool:
        """Whether it has what this head can see, if it reaches far enough."""
        if self._key_fields is not self._codec.key:  # the store was made elsewhere, with another
            return False
        if self._frontier is not None and not self.goes_like(head):
            return False
        return implies(head.where, self.head.where)

    def goes_like(self, head: Head) -> bool:
        """Whether neither has a limit, or both have one in the same order."""
        if head.need is None or self.head.need is None:
            return head.need is self.head.need
        return is_same_order(head.terms, self.head.terms)

    def candidates(self, head: Head, view: Changes, written: Iterable[Key]) -> list[Key] | None:
        """The keys of all the rows that a head can see, and maybe more. None if it is too short.

        It `is_for` the head. The `view` has the committed rows, but for those that are `written`.
        """
        pending = {key: view.get(key) for key in written}
        if head.need is None or not self.goes_like(head):
            return list(dict.fromkeys(chain(self._members, pending)))
        keys = [
            key
            for key, item in head.matches(self._codec, pending).items()
            if item and self._is_within(item[1])
        ]
        others = (key for _, key in self._in_order if key not in pending)
        if _signature(head) != _signature(self.head):
            others = (key for key in others if head.matches(self._codec, {key: view.get(key)}))
        keys += islice(others, min(head.need, len(self._members)))  # it takes no huge number
        return keys if self._frontier is None or len(keys) >= head.need else None

    # Its rows coming and going

    def hear(self, changes: Changes) -> None:
        if self.stage == "sought":
            self._changed.update(changes)
        self._let_go([key for key in changes if key in self._members])
        self._take(changes)

    def fill(self, sought: Sought, found: Found) -> dict[Key, Record]:
        """Give the rows that memory must now learn."""
        rows = {key: row for key, row in found.rows.items() if key not in self._changed}
        self._changed = set()
        self._take(rows)
        self._frontier, most = found.sure_frontier(sought), sought.head.need
        if most is not None and len(self._in_order) > most:
            last, _ = self._in_order[most - 1]
            self._frontier = last if self._is_within(last) else self._frontier
        self._let_go([key for key, rank in self._members.items() if not self._is_within(rank)])
        return {key: row for key, row in rows.items() if key in self._members}

    def clear(self) -> None:
        self._let_go(list(self._members))
        self._changed = set()

    def _take(self, rows: Changes) -> None:
        ranks = {
            key: item[1]
            for key, item in self.head.matches(self._codec, rows).items()
            if item and self._is_within(item[1])
        }
        self._keeper.hold(ranks)
        self._members |= ranks
        if self.head.need is not None:
            self._in_order.update((rank, key) for key, rank in ranks.items() if rank)

    def _let_go(self, keys: Collection[Key]) -> None:
        for key in keys:
            rank = self._members.pop(key)
            if rank and self.head.need is not None:
                self._in_order.remove((rank, key))
        self._keeper.release(keys)

    def _is_within(self, rank: Rank | None) -> bool:
        return self._frontier is None or (rank is not None and rank <= self._frontier)


class Extents:
    """Those of one collection. Only this moves one from stage to stage."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._asked: dict[Extent, None] = {}
        self.following: dict[Extent, None] = {}
        """Those that are sought or ready."""
        self._ready: dict[str | None, list[Extent]] = {}
        """By the signatures of their filters."""
        self.count: int | None = None
        """The number of committed rows, if that is known."""
        self.count_holders: set[object] = set()

    # For a run

    def ready_for(self, head: Head) -> Iterator[Extent]:
        exact = self._ready.get(_signature(head), [])
        others = (
            extent for alike in self._ready.values() if alike is not exact for extent in alike
        )
        return (extent for extent in chain(reversed(exact), others) if extent.is_for(head))

    def ask(self, codec: RowCodec, head: Head, *, may_widen: bool) -> Extent:
        """Writes that wait together share a search. If it `may_widen`, their bounds may differ."""
        for extent in islice(reversed(self._asked), _MOST_TO_JOIN):
            if not extent.goes_like(head):
                continue
            if _signature(head) == _signature(extent.head):
                return extent
            if may_widen and _is_narrower(head, extent.head):
                return extent
            if may_widen and _is_narrower(extent.head, head):
                extent.head = head
                return extent
        extent = Extent(codec, head, self._keeper)
        self._asked[extent] = None
        return extent

    def release(self, holder: object, extents: Iterable[Extent]) -> None:
        for extent in extents:
            del extent.holders[holder]
            if not extent.holders:
                self._end(extent)
        self.count_holders.discard(holder)
        if not self.count_holders:
            self.count = None

    # For a request, and its news

    def seek(self, extent: Extent, spare: int) -> Head:
        """What to search for. Under a limit, other writes may hide `spare` of its rows."""
        if extent.stage == "asked":
            extent.stage = "sought"
            del self._asked[extent]
            self.following[extent] = None
        if extent.head.need is None:
            return extent.head
        return replace(extent.head, need=extent.rows_wanted + spare)

    def fill(self, extent: Extent, sought: Sought, found: Found) -> Mapping[Key, Record]:
        """Give the rows that memory must now learn."""
        if extent.stage != "sought":
            return {}
        extent.stage = "ready"
        self._ready.setdefault(_signature(extent.head), []).append(extent)
        return extent.fill(sought, found)

    def note_count(self, count: int | None) -> None:
        self.count = count if self.count_holders else None

    # What the cache tells it

    def hear(self, changes: Changes) -> None:
        """A row that changed, and was not read, comes as None."""
        self.count = None
        for extent in self.following:
            extent.hear(changes)

    def reset(self) -> None:
        self.count = None
        for extent in list(self.following):
            if extent.stage == "ready":
                self._end(extent)
            else:
                extent.clear()

    def _end(self, extent: Extent) -> None:
        if extent.stage == "ready":
            signature = _signature(extent.head)
            self._ready[signature].remove(extent)
            if not self._ready[signature]:
                del self._ready[signature]
        self._asked.pop(extent, None)
        self.following.pop(extent, None)
        extent.stage = "over"
        extent.clear()


def _signature(head: Head) -> str | None:
    return None if head.where is None else head.where.signature


def _is_narrower(head: Head, other: Head) -> bool:
    """And by no test of its own, for lack of which the other might find none of its rows."""
    if head.where is None or other.where is None:
        return False
    has_same_tests = len(head.where.terms("&")) == len(other.where.terms("&"))
    return has_same_tests and implies(head.where, other.where)
