"""Reading a search into a prefix a page at a time, until the prefix has enough."""

from typing import Protocol

from localsync._query.evaluation import Evaluation
from localsync._query.head import Head
from localsync._query.lookups import Lookup
from localsync._query.prefix import Prefix
from localsync._query.ranks import Rank
from localsync._storage.axes import MOST_POINTS
from localsync._values.keys import Key
from localsync._values.records import Record

_PAGE = 500  # rows decided between two turns of the event loop
_PAIRS_FOR_A_PAGE = 2000
_VALUES_IN_A_LOOKUP = min(8000, MOST_POINTS)
"""Many, since each lookup reads again the rows that its index cannot tell apart."""


class Stoppable(Protocol):
    """A search, as `_storage/search.py` explains these."""

    def frontier(self) -> Rank | None: ...

    def stop(self) -> None: ...


class Paging:
    def __init__(self, selection: Stoppable, prefix: Prefix, want: int | None) -> None:
        """It is to `want` so many rows from the start of the order, or with None all."""
        self._selection = selection
        self._prefix = prefix
        self._want = want
        self.size = _PAGE if want is None else min(max(want, 1), _PAGE)
        self._rows = 0

    def note(self, page: dict[Key, Record]) -> dict[Key, Record]:
        """It was read at the current `size`, and is given back."""
        self.size = min(2 * self.size, _PAGE)
        self._rows += len(page)
        self._prefix.note_cost(min(self._rows, _PAGE))
        return page

    def stop_if_enough(self) -> None:
        """End the prefix at the search's frontier, if enough rows lie within that."""
        prefix = self._prefix
        if self._want is None or len(prefix) < self._want:
            return
        frontier = self._selection.frontier()
        if frontier is not None and prefix.has_within(frontier, self._want):
            prefix.end_at(frontier if prefix.frontier is None else min(frontier, prefix.frontier))
            self._selection.stop()
            self._want = None


def next_to_look_up(lookup: Lookup, head: Head) -> Head:
    """For as many of the wanted values as one search takes."""
    return lookup.take_unread(head, _VALUES_IN_A_LOOKUP)


def absorb_page(evaluation: Evaluation) -> None:
    """A page may make many more pairs than it has rows, and those wait for later slices."""
    evaluation.absorb(_PAIRS_FOR_A_PAGE)


def cut_if_long(prefix: Prefix) -> None:
    if prefix.is_long():
        rank, _, _ = prefix.last_to_keep()
        prefix.cut_back(rank)
