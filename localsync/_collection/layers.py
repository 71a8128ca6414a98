"""The rows of one collection: what is committed, with this connection's pending writes on top.

`view` is always `committed` overlaid with `pending`. Until a collection is loaded, and always for
an on-demand one, `committed` is not `complete`: it holds the keys that are known, with None for
one that is known to be absent.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from localsync._query.table import Delta, Table
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec, same

Changes: TypeAlias = Mapping[Key, Record | None]

UNSEEN = Record(b"")
"""Stands for a row that was replaced or deleted without ever being in memory."""

next_serial = itertools.count(1).__next__


def advance(state: int, serial: int) -> int:
    """The state after a write. Equal states mean the same writes on the same committed rows."""
    return hash((state, serial))


class Layers:
    def __init__(self, codec: RowCodec, changed: dict[Any, None], *, on_demand: bool) -> None:
        self.codec = codec
        self.on_demand = on_demand
        self.view = Table(codec)
        self.committed: dict[Key, Record | None] = {}
        self.complete = False
        self.pending: dict[Key, int] = {}
        """Key -> serial of the last pending write to it."""
        self.state = self.committed_state = next_serial()
        self.resets = 0
        self._changed = changed
        self._committed_before: dict[Key, Record | None] = {}
        self._holds: Counter[Key] = Counter()
        self._loose: set[Key] = set()
        self._journals: dict[int, set[Key]] = {}
        self._masked: dict[Key, Record | None] | None = None

    @property
    def observed(self) -> bool:
        """Whether anyone needs to be told what changed."""
        return self.view.observed

    def knows(self, key: Key) -> bool:
        return self.complete or key in self.committed

    def mark_changed(self) -> None:
        """Ask to be part of the next publication."""
        self._changed[self] = None

    # Pending writes

    def cover(self, writes: Changes, serial: int) -> None:
        """Count a write that the view shows as pending."""
        for key in writes:
            self.pending[key] = serial
        self.state = advance(self.state, serial)
        self.mark_changed()

    def uncover(self, writes: Changes, serial: int) -> None:
        """Take a pending write away, where no later one lies on it."""
        pending, freed = self.pending, {}
        shown = self.shown if self._masked else self.committed.get
        for key, record in writes.items():
            if pending.get(key) == serial:
                del pending[key]
                if shown(key) is not record:
                    freed[key] = shown(key)
        if freed:
            self.view.write(freed)
        if not pending:
            self.state = self.committed_state
        self.mark_changed()

    def unwind(self) -> None:
        """Show just the newest committed rows, for the pending writes to be replayed on."""
        keys = itertools.chain(self.pending, self._masked or ())
        self.view.write({key: self.committed.get(key) for key in keys})
        self.pending = {}
        self.state = self.committed_state
        self.mark_changed()

    def remask(self) -> None:
        """After a replay, hide again what arrived since the closure."""
        if self._masked:
            self._show(self._masked)

    # Committed rows

    def receive(self, changes: Changes, *, own: bool = False) -> None:
        """Take in committed rows. After an `own` change, the caller calls `move_on`."""
        if not changes:
            return
        for journal in self._journals.values():
            self.hold(unheard := changes.keys() - journal)
            journal |= unheard
        if self._masked is not None and not own:
            for key in changes:
                self._masked.setdefault(key, self.committed.get(key))
        else:
            if observed := self.observed:
                for key in changes:
                    self._committed_before.setdefault(key, self.shown(key))
            for key in changes if self._masked else ():
                self._masked.pop(key, None)  # type: ignore[union-attr]
            self._show(changes, quiet=not observed)
        self._store(changes)
        if not own:
            self.move_on()

    def replace(self, records: Mapping[Key, Record], *, own: bool = False) -> None:
        """Take in the whole store."""
        changes: Changes = records
        if old := self.committed:
            changes = {key: new for key, new in records.items() if not same(old.get(key), new)}
            gone = dict.fromkeys(old.keys() - records.keys())
            changes |= gone | {key: records.get(key) for key in self._masked or ()}
        self.complete = True
        self.receive(changes, own=own)
        self.move_on()

    def learn(self, rows: Changes) -> None:
        """Take in rows that did not change, but that memory lacked."""
        unknown = {key: record for key, record in rows.items() if not self.knows(key)}
        if not self.on_demand:
            self.receive(unknown)
        elif unknown:
            self._show(unknown, quiet=True)
            self._store(unknown)
            self.move_on()

    def learn_all(self, records: Mapping[Key, Record]) -> None:
        """Take in a load. A row that is known already is at least as new as the load's."""
        if self.complete:
            return
        self.learn(records) if self.committed or self.on_demand else self.receive(records)
        self.complete = True
        for key in [key for key, record in self.committed.items() if record is None]:
            del self.committed[key]
        self.move_on()

    def forget(self) -> None:
        """An on-demand store changed in ways that are not known one by one."""
        self._show(dict.fromkeys(self.committed), quiet=True)
        self.committed = {}
        self.complete = False
        self.resets += 1
        self.move_on()

    def move_on(self, expected: int | None = None) -> None:
        """The committed rows changed: to a state that pending writes `expected`, or a new one."""
        self.committed_state = expected or next_serial()
        if expected is None:
            self.state = next_serial() if self.pending else self.committed_state
        self.mark_changed()

    def shown(self, key: Key) -> Record | None:
        """The committed row that readers may know of."""
        if self._masked and key in self._masked:
            return self._masked[key]
        return self.committed.get(key)

    def shown_rows(self) -> dict[Key, Record]:
        rows = self.committed | (self._masked or {})
        return {key: record for key, record in rows.items() if record is not None}

    def freeze(self) -> None:
        """From now on show no one else's commits, though writes that run again must see them."""
        self._masked = {}

    def take_committed_delta(self) -> Delta:
        before, self._committed_before = self._committed_before, {}
        return {
            key: (old, new) for key, old in before.items() if not same(old, new := self.shown(key))
        }

    # Memory of an on-demand collection

    def hold(self, keys: Iterable[Key]) -> None:
        """Keep these rows in memory, and current, from when they are known until `release`."""
        self._holds.update(iter(keys))

    def release(self, keys: Collection[Key]) -> None:
        for key in keys:
            self._holds[key] -= 1
            if not self._holds[key]:
                del self._holds[key]
                self._loose.add(key)
        self.mark_changed()

    @contextmanager
    def journal(self) -> Iterator[set[Key]]:
        """Gather the keys whose committed rows change while inside, and hold those rows."""
        token = next_serial()
        changed = self._journals[token] = set()
        try:
            yield changed
        finally:
            self.release(self._journals.pop(token))

    def sweep(self) -> None:
        """Drop the rows that nothing holds."""
        for key in self._holds if self.complete else ():
            self.committed.setdefault(key, None)  # or a held absence would be forgotten
        loose, self._loose = self._loose, set()
        unheld = {key: None for key in loose if key not in self._holds and key in self.committed}
        for key in unheld:
            del self.committed[key]
        self._show(unheld, quiet=True)
        self.complete = False

    def free(self) -> None:
        self.view.clear()
        self.committed = {}

    def _show(self, changes: Changes, *, quiet: bool = False) -> None:
        if pending := self.pending:
            changes = {key: record for key, record in changes.items() if key not in pending}
        self.view.write(changes, quiet=quiet)

    def _store(self, changes: Changes) -> None:
        self.committed.update(changes)
        if self.complete and not all(changes.values()):
            for key in [key for key, record in changes.items() if record is None]:
                del self.committed[key]
        if self.on_demand:
            self._loose.update(changes)
        self.mark_changed()
