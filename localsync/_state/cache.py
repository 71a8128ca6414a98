"""The committed rows of one collection that memory has, all as of the connection's cursor.

A loaded collection has them all. One that is loading has those that news and writes have brought,
and an on-demand one keeps only those that something *holds*.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from localsync._state.extents import Extents
from localsync._state.overlay import Changes, new_mark
from localsync._values.keys import Key
from localsync._values.records import Record


class Cache:
    def __init__(self, *, on_demand: bool) -> None:
        self._on_demand = on_demand
        self.records: dict[Key, Record | None] = {}
        """Unless it is `complete`, None marks a key that is known to have no row."""
        self.complete = False
        self.mark = new_mark()
        """It changes whenever the rows do."""
        self.lessons = 0
        """How often it has gained rows that did not change, which may prove a guess wrong."""
        self.extents = Extents(self)
        self.resets = 0
        self._holds: Counter[Key] = Counter()
        self._loose: set[Key] = set()
        """Keys that may have no holder."""
        self._missed: set[Key] = set()
        """Held keys whose rows changed without being read."""
        self._journals: dict[int, set[Key]] = {}

    def knows(self, key: Key) -> bool:
        return self.complete or key in self.records

    def has_missed(self, key: Key) -> bool:
        """Whether a version of this held row that was read a while ago may be out of date."""
        return key in self._missed

    # Rows coming and going

    def store(self, changes: Changes, mark: int | None = None) -> None:
        """Take in rows that changed. `mark` is for a change that pending writes were expecting."""
        if self._on_demand:
            self._record_in_journals(changes)
            self.extents.hear(changes)
        self._put(changes)
        self.mark = new_mark() if mark is None else mark

    def add(self, rows: Changes) -> None:
        """Take in rows that did not change."""
        self._put(rows)
        self.lessons += 1

    def _put(self, rows: Changes) -> None:
        self.records.update(rows)
        if self.complete and not all(rows.values()):
            self._drop_absent(rows)
        if self._on_demand:
            self._loose.update(rows)

    def mark_complete(self) -> None:
        """Every key that it lacks has no row."""
        self.complete = True
        self._drop_absent(self.records)
        self.mark = new_mark()

    def skip(self, keys: Collection[Key]) -> None:
        """These rows changed, and were not read because no one wanted them."""
        self._record_in_journals(keys)
        self.extents.hear(dict.fromkeys(keys))
        for key in keys:
            self.records.pop(key, None)
            if key in self._holds:
                self._missed.add(key)
        self.mark = new_mark()

    def reset(self) -> None:
        """Any row may have changed."""
        self.extents.reset()
        self.records = {}
        self.complete = False
        self._missed = set(self._holds)
        self.resets += 1
        self.mark = new_mark()

    # What an on-demand collection keeps

    def hold(self, keys: Iterable[Key]) -> None:
        """Keep these rows, from when they are known until `release`."""
        self._holds.update(iter(keys))  # given a mapping, a Counter would add up its values

    def release(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._holds[key] -= 1
            if not self._holds[key]:
                del self._holds[key]
                self._missed.discard(key)
                self._loose.add(key)

    def open_journal(self) -> set[Key]:
        """Until it is closed, this gathers the keys whose rows change, and holds those rows."""
        journal: set[Key] = set()
        self._journals[id(journal)] = journal
        return journal

    def close_journal(self, journal: set[Key]) -> None:
        self.release(self._journals.pop(id(journal)))

    def sweep(self) -> list[Key]:
        """Drop the rows that nothing holds, and give their keys."""
        if self.complete:  # it was read whole for a write, and is about to be partial again
            self.complete = False
            for key in self._holds:
                self.records.setdefault(key, None)
        unheld = [key for key in self._loose if key in self.records and key not in self._holds]
        self._loose = set()
        for key in unheld:
            del self.records[key]
        return unheld

    def _record_in_journals(self, keys: Collection[Key]) -> None:
        for journal in self._journals.values():
            new = [key for key in keys if key not in journal]
            self.hold(new)
            journal.update(new)

    def _drop_absent(self, rows: Changes) -> None:
        for key in [key for key, record in rows.items() if record is None]:
            del self.records[key]
