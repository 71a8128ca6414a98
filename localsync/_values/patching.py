"""The patches that say to a server what a write did here.

1. Each call gives a patch for each row that it changed, in call order. Net effects would break
   foreign keys, and the swap of a unique value.
2. A bare write is not checked, so the last to arrive wins. Any other is, and so is a write to a row
   that an undecided insert made: that key may turn out to be someone else's.
3. A checked write says just what it did. A put that made the row is an insert. A put over a row is
   an update, so that it leaves others' edits of the rest alone.
4. A row's first patch carries the check for all of them.
"""

from collections.abc import Container, Mapping
from typing import Any, Literal, TypeAlias

from localsync._values.codec import decode
from localsync._values.decimals import exact_difference
from localsync._values.drafts import changed_fields
from localsync._values.journal import Call, Journal
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.mutations import is_addable
from localsync._values.packing import PackedPatch, pack_fields
from localsync._values.records import Record

Merge: TypeAlias = Mapping[str, Literal["add", "last"]]
Merges: TypeAlias = Mapping[str, Merge]
"""For every replicated store, and no other."""

RowId: TypeAlias = tuple[str, Key]


def patches_of(journal: Journal, merges: Merges, inserted: Container[RowId]) -> list[PackedPatch]:
    """None, if the write leaves the replicated stores as it found them.

    `inserted` has the rows that an undecided insert made.
    """
    is_bare = journal.is_bare
    rows: dict[RowId, _Row] = {}
    patches = []
    for call in journal.calls:
        merge = merges.get(call.store)
        if merge is None:
            continue
        for key, new in call.changes.items():
            row_id = call.store, key
            row = rows.get(row_id)
            if row is None:
                row = rows[row_id] = _Row(key, call.found[key], merge, is_bare, row_id in inserted)
            patch = row.change(call, new)
            if patch is not None:
                patches.append(patch)
    if not any(row.has_changed() for row in rows.values()):
        return []
    for row in rows.values():
        row.add_check()
    return patches


class _Row:
    """One row, through the calls of one write."""

    __slots__ = (
        "_expected",
        "_first",
        "_found",
        "_is_bare",
        "_is_checked",
        "_is_inserted",
        "_key",
        "_merge",
        "_now",
    )

    def __init__(
        self, key: Key, found: Record | None, merge: Merge, is_bare: bool, is_inserted: bool
    ) -> None:
        self._key = key
        self._found = self._now = found
        self._merge = merge
        self._is_bare = is_bare
        self._is_inserted = is_inserted and found is not None
        self._is_checked = self._is_inserted or not is_bare
        self._first: PackedPatch | None = None
        self._expected: dict[str, None] = {}
        """The fields whose old values the write depends on."""

    def change(self, call: Call, new: Record | None) -> PackedPatch | None:
        old, self._now = self._now, new
        if not _differ(old, new):
            return None
        patch: PackedPatch | None
        if new is None:
            patch = self._delete(call)
        elif call.verb == "put" and not self._is_checked:
            patch = PackedPatch(call.store, self._key, "put", set=new.text)
        elif old is None:
            patch = self._insert(call, new)
        else:
            patch = self._update(call, old, new)
        if self._first is None:
            self._first = patch
        return patch

    def has_changed(self) -> bool:
        return _differ(self._found, self._now)

    def add_check(self) -> None:
        if self._first is None:
            return
        # An update with a default, too, has found that there is no row.
        self._first.checked = self._is_checked or self._first.kind == "insert"
        if self._is_checked and self._expected and self._found is not None:
            found = decode(self._found.text)
            expect = {name: found.get(name, MISSING) for name in self._expected}
            if self._is_inserted:  # what the insert left out, the server may have filled in
                expect = {name: old for name, old in expect.items() if old is not MISSING}
            self._first.expect = pack_fields(expect)

    def _delete(self, call: Call) -> PackedPatch:
        if self._is_inserted:
            self._depend_on_all(self._found)
        return PackedPatch(call.store, self._key, "delete")

    def _insert(self, call: Call, new: Record) -> PackedPatch:
        if self._found is not None:  # it was deleted first, so every field is overwritten
            self._depend_on_all(self._found)
            self._depend_on_all(new)
        return PackedPatch(call.store, self._key, "insert", set=new.text)

    def _update(self, call: Call, old: Record, new: Record) -> PackedPatch | None:
        before = decode(old.text)
        changes = changed_fields(before, decode(new.text))
        if not changes:
            return None
        sets, adds = {}, {}
        for name, value in changes.items():
            if value is MISSING and call.verb == "put":
                continue  # the server keeps it. The patch goes even so, for the field to come back.
            mode = self._merge.get(name)
            if mode is None:
                self._expected[name] = None
            elif mode == "add" and not self._is_bare:
                difference = _difference(before.get(name), value)
                if difference is not None:
                    adds[name] = difference
                    continue
                self._expected[name] = None  # it cannot be merged, and must not be lost in silence
            sets[name] = value
        return PackedPatch(
            call.store, self._key, "update", set=pack_fields(sets), add=pack_fields(adds)
        )

    def _depend_on_all(self, record: Record | None) -> None:
        assert record is not None
        self._expected |= {name: None for name in decode(record.text) if name not in self._merge}


def _differ(old: Record | None, new: Record | None) -> bool:
    """Fields in another order are no difference: a server has an order of its own."""
    if old is None or new is None:
        return old is not new
    if len(old.text) != len(new.text):
        return True
    return old.text != new.text and bool(changed_fields(decode(old.text), decode(new.text)))


def _difference(old: Any, new: Any) -> Any:
    """None where it would not add up exactly."""
    if old is None:
        old = 0
    return exact_difference(new, old) if is_addable(old) and is_addable(new) else None
