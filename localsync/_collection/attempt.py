"""One run of a write's function, and the record of what it read and wrote.

The function works straight on the collections' views, so reads, queries and indexes see its
writes. Nothing is published until it ends, and a failure is undone first.

A row that memory lacks reads as absent. For an insert or a put that guess is shown, and checked
under the write lock like any other read. Any other guess makes the run *blind*: it has no effect
and no outcome, and only tells which rows to fetch.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from localsync._collection.layers import Changes, next_serial
from localsync._values.keys import Key
from localsync._values.records import Record, same

if TYPE_CHECKING:
    from localsync._collection.rows import Rows
    from localsync._collection.writes import Op

Outcome: TypeAlias = Callable[[], Any]
"""Makes a write's result, so that each await gets its own copy of a row."""

# A function that reads a new random key each time would be blind for ever. After this many runs
# its guesses count, and it commits as soon as they are right.
_BLIND_RUNS = 20


class _Running(threading.local):
    attempt: Attempt | None = None


running = _Running()


@dataclass
class Needs:
    """What memory lacks: some rows of some collections, and others whole."""

    keys: dict[Rows, Changes] = field(default_factory=dict)
    """The rows, each with the value that was assumed for it."""
    whole: set[Rows] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.keys or self.whole)


class Touch:
    """What one run did to one collection. Every key written was read first."""

    __slots__ = ("base", "key_fields", "reads", "scanned", "writes")

    def __init__(self, rows: Rows) -> None:
        self.base = rows.state
        self.key_fields = rows.codec.key
        self.reads: dict[Key, Record | None] = {}
        self.writes: dict[Key, Record | None] = {}
        self.scanned = False

    def holds(self, rows: Rows, state: int, *layers: Changes) -> bool:
        """Whether the run would read the same in `state`, where `layers` lie on `committed`."""
        if self.key_fields is not rows.codec.key:
            return False
        if self.scanned:
            return self.base == state
        for key, seen in self.reads.items():
            for layer in layers:
                if key in layer:
                    now = layer[key]
                    break
            else:
                now = rows.committed.get(key, None if rows.complete else seen)
            if not same(now, seen):
                return False
        return True


class Attempt:
    __slots__ = (
        *("_undo", "blind", "error", "inner", "number"),
        *("op", "outcome", "serial", "touches"),
    )

    def __init__(self, op: Op, number: int) -> None:
        self.op = op
        """The write, until the run ends."""
        self.number = number
        self.serial = next_serial()
        self.touches: dict[Rows, Touch] = {}
        self.blind = False
        self.outcome: Outcome = type(None)
        self.error: BaseException | None = None
        self.inner: list[tuple[object, Outcome] | None] = []
        """The label and outcome of each write made inside; None for one that was undone."""
        self._undo: list[tuple[Rows, Changes]] | None = None

    @property
    def changed(self) -> bool:
        return any(touch.writes for touch in self.touches.values())

    def run(self, function: Callable[[Attempt], Outcome]) -> None:
        outer, running.attempt = running.attempt, self
        try:
            self.outcome = function(self)
        except BaseException as error:
            self.error = error
        finally:
            running.attempt = outer
            del self.op  # with no cycle, a finished write is freed without the garbage collector
        if self.error is not None or self.blind:
            self._withdraw()

    def fail(self, error: Exception) -> None:
        self.error = error
        self._withdraw()

    def touch(self, rows: Rows) -> Touch:
        touch = self.touches.get(rows)
        if touch is None:
            if rows.closing and (self.number == 0 or rows.phase == "closed"):
                raise rows.unusable()
            if rows.phase == "idle":
                rows.start()
            touch = self.touches[rows] = Touch(rows)
        return touch

    def read(self, rows: Rows, key: Key, *, guess: bool = False) -> Record | None:
        record = rows.view.records.get(key)
        touch = self.touch(rows)
        touch.reads.setdefault(key, record)
        if not (guess or rows.knows(key) or key in touch.writes or key in rows.pending):
            self.blind |= self.number < _BLIND_RUNS
        return record

    def scan(self, rows: Rows) -> None:
        self.touch(rows).scanned = True
        self.blind |= not rows.complete

    def write(self, rows: Rows, changes: Changes) -> None:
        touch = self.touch(rows)
        reads, writes, current = touch.reads, touch.writes, rows.view.records.get
        if self._undo is not None:
            self._undo.append((rows, {key: current(key) for key in changes}))
        for key, record in changes.items():
            if same(reads.setdefault(key, current(key)), record):
                writes.pop(key, None)
            else:
                writes[key] = record
        rows.view.write(changes)
        rows.mark_changed()

    def drop_reorderings(self) -> None:
        """Leave alone each row whose fields this would only put in another order."""
        for rows, touch in self.touches.items():
            for key, new in list(touch.writes.items()):
                if (old := touch.reads[key]) and new and rows.codec.reordered(key, old, new):
                    self.write(rows, {key: old})

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo what is written inside if it raises, since the error may be caught."""
        outer, made = self._undo, len(self.inner)
        undo = self._undo = []
        try:
            yield
        except BaseException:
            self._undo = None
            while undo:
                self.write(*undo.pop())
            self.inner[made:] = [None] * (len(self.inner) - made)
            raise
        finally:
            self._undo = outer
            if outer is not None:
                outer += undo

    def cover(self) -> None:
        """Make the writes pending, on top of those already there."""
        for rows, touch in self.touches.items():
            if touch.writes:
                rows.cover(touch.writes, self.serial)

    def uncover(self) -> None:
        for rows, touch in self.touches.items():
            if touch.writes:
                rows.uncover(touch.writes, self.serial)

    def needs(self) -> Needs:
        needs = Needs()
        for rows, touch in self.touches.items():
            if not rows.complete and touch.scanned and self.blind:
                needs.whole.add(rows)
            elif keys := {key: seen for key, seen in touch.reads.items() if not rows.knows(key)}:
                needs.keys[rows] = keys
        return needs

    def _withdraw(self) -> None:
        for rows, touch in self.touches.items():
            rows.view.write({key: touch.reads[key] for key in touch.writes})
            touch.writes = {}
