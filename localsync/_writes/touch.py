"""What one run of a write reads from one collection, and writes to it.

A row that memory lacks reads as absent. For an insert or a put that guess is shown, and is checked
under the write lock like any other read. Any other guess makes the run *blind*: it has no effect
and no outcome, and only tells which rows to fetch.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import xor

import msgspec
from msgspec.structs import replace

from localsync._query.table import Table
from localsync._state.extents import Extent
from localsync._state.overlay import Changes, new_mark
from localsync._state.rows import CollectionRows
from localsync._values.journal import Call, Journal, Verb
from localsync._values.keys import Key, KeyFields
from localsync._values.records import Record, same
from localsync._values.sparing import spared_in_write

# A function that reads a new random key each time would be blind for ever. After this many runs
# its guesses of rows count, and it commits as soon as they are right. A query is never guessed.
_BLIND_RUNS = 20


class Touch(msgspec.Struct, eq=False):
    """While the write runs, this is its `Store`. Afterwards it is its `Layer` in the overlay."""

    _rows: CollectionRows
    _journal: Journal | None
    """The run's, if its store is replicated."""
    _key_fields: KeyFields
    _may_be_blind: bool
    _base: int | None
    """The fingerprint of all that lay beneath it. A rerun pays for that only if it scans."""
    _lessons: int
    order: int
    mark: int
    reads: dict[Key, Record | None] = {}
    writes: dict[Key, Record | None] = {}
    is_shared: bool = False
    """Whether each of its rows is that of another write."""
    scanned: bool = False
    blind: bool = False
    # What it wanted of a store that memory has only a part of:
    wants_whole: bool = False
    asked: tuple[Extent, ...] = ()
    counted: bool = False
    fault: BaseException | None = None
    _undo: list[Changes] | None = None

    @contextmanager
    def changing_state(self) -> Iterator[None]:
        """A fault inside may leave the collection half changed. It is kept, or it would pass for
        an error of the write's function, which may even catch it."""
        try:
            yield
        except BaseException as fault:
            self.fault = fault
            raise

    def read(self, key: Key, *, guess: bool = False) -> Record | None:
        if key in self.writes:
            return self.writes[key]
        if key not in self.reads:
            self.reads[key] = self._rows.beneath(self.order, key)
        record = self.reads[key]
        if record is None and not guess and self.is_missing_from_memory(key):
            self.blind = True
        return record

    def is_missing_from_memory(self, key: Key) -> bool:
        if not self._may_be_blind or key in self.writes:
            return False
        return not self._rows.knows_beneath(self.order, key)

    def scan(self) -> Table:
        """Every row."""
        self.wants_whole = True
        if not self._rows.cache.complete:
            self.blind = True
        return self.take_view()

    def take_view(self) -> Table:
        """From here on the view is this run's own, so that queries see its writes."""
        rows = self._rows
        if not self.scanned:
            self.scanned = True
            with self.changing_state():
                rows.wind_to(self.order - 1)
                self._base = rows.fingerprint
                rows.try_out(self.writes)
        return rows.view

    def scan_keys(self) -> Iterable[Key]:
        return self.scan().records

    def write(self, verb: Verb, changes: Changes) -> None:
        journal = self._journal
        if journal is None:
            self.change(changes)
            return
        codec = self._rows.view.codec
        changes = spared_in_write(codec, journal, verb, changes, self._guess)
        self.change(changes)
        journal.calls.append(Call(codec.store, verb, changes, self.reads))

    def _guess(self, key: Key) -> Record | None:
        return self.read(key, guess=True)

    def change(self, changes: Changes) -> None:
        """Set rows, with no call to show for it."""
        reads, writes = self.reads, self.writes
        if self._undo is not None:
            self._undo.append({key: self.read(key, guess=True) for key in changes})
        find = None
        for key, record in changes.items():
            if key in reads:
                old = reads[key]
            else:
                find = find or self._rows.finder(self.order)
                old = reads[key] = find(key)
            if same(old, record):
                writes.pop(key, None)
            else:
                writes[key] = record
        if self.scanned:
            with self.changing_state():
                self._rows.try_out(changes)

    def savepoint(self) -> int:
        if self._undo is None:
            self._undo = []
        return len(self._undo)

    def roll_back(self, savepoint: int) -> None:
        undo, self._undo = self._undo, None
        assert undo is not None
        while len(undo) > savepoint:
            self.change(undo.pop())
        self._undo = undo

    def discard_writes(self) -> None:
        """What it read still counts: a failure, too, must be decided against the newest rows."""
        if self.scanned:
            with self.changing_state():
                self._rows.try_out({key: self.reads[key] for key in self.writes})
        self.writes = {}
        if self._undo is not None:
            self._undo = []

    def split(self, orders: Iterable[int]) -> list["Touch"]:
        """The layers that the rows of a shared one would have had by themselves."""
        parts = [
            replace(
                self,
                order=order,
                mark=new_mark(),
                reads={key: self.reads[key]},
                writes={key: record},
                is_shared=False,
                _base=None,
            )
            for order, (key, record) in zip(orders, self.writes.items(), strict=True)
        ]
        # They join to the same mark, or a write that scanned above them would seem stale.
        parts[0].mark = reduce(xor, (part.mark for part in parts[1:]), self.mark)
        return parts

    def holds(self, fingerprint: int) -> bool:
        """Whether it would read the same now. `fingerprint` is of what lies beneath it.

        A row that memory lacks is given the benefit of the doubt, as storage checks it.
        """
        rows = self._rows
        codec = rows.view.codec
        if self._key_fields is not codec.key or (codec.is_replicated and self._journal is None):
            return False
        if self._base != fingerprint:
            if self.scanned:
                return False
        elif self._lessons == rows.cache.lessons:
            return True
        for key, seen in self.reads.items():
            if not same(rows.beneath(self.order, key, assumed=seen), seen):
                return False
        return True


def new_touch(rows: CollectionRows, order: int, run: int, journal: Journal | None) -> Touch:
    base = rows.fingerprint if run == 0 else None
    key_fields, lessons = rows.view.codec.key, rows.cache.lessons
    return Touch(rows, journal, key_fields, run < _BLIND_RUNS, base, lessons, order, new_mark())
