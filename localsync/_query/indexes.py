"""An ordered index: the keys of a table, sorted by the values of some expressions and then by key.

An index may be *behind* its table, since sorting a large change in at once would stall the loop.
Whoever can wait has it catch up in slices, and any read first does what is left.
"""

import sys
import threading
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, TypeAlias

from sortedcontainers import SortedList

from localsync._query.nodes import Node
from localsync._values.keys import Key
from localsync._values.order import Kind, sort_key
from localsync._values.records import Record, RowCodec

Terms: TypeAlias = tuple[Node, ...]
"""What an index sorts by. With none, it has just the keys in order."""

Edge: TypeAlias = tuple[Any, ...]
"""An entry, or a point between two.

An entry is one flat tuple: the sort keys of the values and of the key, a zero, and the key. So some
of those sort keys alone come before all their entries, and with `Kind.END` added they come after.
"""

START: Edge = ()
END: Edge = (Kind.END,)
ALL = sys.maxsize

AT_ONCE = 1000
"""An index that is behind by no more rows than this catches up with each change."""

key_of_entry = itemgetter(-1)


def before(value: Any) -> Edge:
    return sort_key(value)


def after(value: Any) -> Edge:
    return (*sort_key(value), Kind.END)


class OrderedIndex:
    """Any number of threads may read it at once, while none changes its table."""

    def __init__(self, terms: Terms, codec: RowCodec, records: Mapping[Key, Record]) -> None:
        """`records` are the table's own, of whose changes it must be told."""
        self.terms = terms
        self._parts = [node.evaluate for node in terms]
        self._codec = codec
        self._records = records
        self._entries: SortedList[Edge] = SortedList()
        self._backlog: dict[Key, Record | None] = {}
        """The rows that changed, each with the version that has an entry."""
        self.is_behind = False
        self._lock = threading.Lock()
        """For the reads that write."""
        self.start_over()

    @property
    def name(self) -> str:
        texts = [node.text for node in self.terms]
        return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"

    # Keeping up

    @property
    def rows_behind(self) -> int:
        return len(self._backlog)

    def start_over(self) -> None:
        self._entries = SortedList()
        self._backlog = dict.fromkeys(self._records)
        self.is_behind = bool(self._backlog)

    def note(self, replaced: Mapping[Key, Record | None]) -> None:
        """These versions of rows have made way for others. None stands for no row."""
        if len(replaced) > AT_ONCE and len(replaced) > len(self._records) // 2:
            self.start_over()
            return
        for key, old in replaced.items():
            self._backlog.setdefault(key, old)
        self.is_behind = True
        if len(self._backlog) <= AT_ONCE:
            self.catch_up()

    def catch_up(self, rows: int = ALL) -> None:
        with self._lock:
            try:
                self._sort_in(rows)
            except BaseException:  # as Ctrl-C, which must not leave rows with no entry
                self.start_over()
                raise
            self.is_behind = bool(self._backlog)

    def after_fork(self) -> None:
        """A thread that was half way through sorting rows in does not go on in the child."""
        if self._lock.locked():
            self._lock = threading.Lock()
            self.start_over()

    def _sort_in(self, rows: int) -> None:
        backlog, entries = self._backlog, self._entries
        added = []
        for _ in range(min(rows, len(backlog))):
            key, old = backlog.popitem()
            new = self._records.get(key)
            old_entry = None if old is None else self._entry(key, old)
            new_entry = None if new is None else self._entry(key, new)
            if old_entry == new_entry:
                continue
            if old_entry is not None:
                entries.remove(old_entry)
            if new_entry is not None:
                added.append(new_entry)
        entries.update(added)
        if not backlog:
            backlog.clear()  # which gives its memory back

    def _entry(self, key: Key, record: Record) -> Edge:
        values: Edge = ()
        for evaluate in self._parts:
            values += sort_key(evaluate(self._codec.data(key, record)))
        return (*values, *sort_key(key), 0, key)

    # Reading. The table must not change while an iterator is in use.

    def entries(self, low: Edge, high: Edge, *, reverse: bool = False) -> Iterator[Edge]:
        if self.is_behind:
            self.catch_up()
        return self._entries.irange(low, high, reverse=reverse)

    def keys(self, low: Edge, high: Edge, *, reverse: bool = False) -> Iterator[Key]:
        return map(key_of_entry, self.entries(low, high, reverse=reverse))

    def count(self, low: Edge, high: Edge) -> int:
        if self.is_behind:
            self.catch_up()
        # This read writes: SortedList builds its table of positions, in place, when first asked
        # for one. Two threads that did so at once would leave it wrong for all later counts.
        with self._lock:
            start = self._entries.bisect_left(low)
            stop = self._entries.bisect_left(high)
        return max(0, stop - start)
