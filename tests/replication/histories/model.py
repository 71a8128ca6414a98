"""What patches do, and which ones a write must send. It shares no code with the package.

A *place* is a (store, key), and *rows* are a dict from place to row, which is never changed.
"""

from dataclasses import dataclass, field, replace

ABSENT = "<absent>"
"""The value of a field that is not there."""

MERGE = {"stock": "add", "price": "add", "stamp": "last"}
"""The same for every store."""

VETO = "veto"
"""A server with a review refuses a mutation that sets a name which starts so."""


@dataclass(frozen=True)
class Patch:
    place: tuple
    kind: str
    checked: bool = False
    set: dict = field(default_factory=dict)
    add: dict = field(default_factory=dict)
    expect: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    """A user's insert, put, update or delete of one row."""

    place: tuple
    kind: str
    fields: dict = field(default_factory=dict)
    """The whole row, or the new values of some fields."""
    gains: dict = field(default_factory=dict)
    """What an update by a function adds to the values that it finds."""


def edited(row, fields, gains):
    row = row | fields | {name: (row.get(name) or 0) + gain for name, gain in gains.items()}
    return {name: value for name, value in row.items() if value != ABSENT}


def with_changes(rows, changes):
    return {place: row for place, row in (rows | changes).items() if row is not None}


def laid_on(rows, patches):
    """What a machine shows of patches that are undecided, and may be doomed."""
    for patch in patches:
        row = rows.get(patch.place)
        if patch.kind == "delete":
            rows = with_changes(rows, {patch.place: None})
        elif row is not None or patch.kind != "update":
            rows = rows | {patch.place: edited(row or {}, patch.set, patch.add)}
    return rows


@dataclass(frozen=True)
class Server:
    columns: tuple = ()
    """The fields that its rows always have. Where they are not given, they are None."""
    reviews: bool = False

    def objections(self, rows, patches):
        """The codes with which it may refuse a mutation. With none, it must accept."""
        if not patches:
            return {"withdrawn"}
        if self.reviews and any(str(p.set.get("name")).startswith(VETO) for p in patches):
            return {VETO}
        failed = {self._failed_check(rows.get(p.place), p) for p in patches if p.checked} - {None}
        if failed:
            return failed
        for patch in patches:
            if patch.kind == "insert" and patch.place in rows:
                return {"exists"}
            if patch.kind == "update" and patch.place not in rows:
                return {"gone"}
            rows = laid_on(rows, [patch])
        return set()

    def apply(self, rows, patches):
        nulls = dict.fromkeys(self.columns)
        return {place: nulls | row for place, row in laid_on(rows, patches).items()}

    def _failed_check(self, row, patch):
        if patch.kind == "insert":
            return None if row is None else "exists"
        if row is None:
            return "gone"
        for name, old in patch.expect.items():
            if row.get(name, ABSENT) != (None if old == ABSENT and self.columns else old):
                return "conflict"
        return None


def after(row, call):
    """A row after a call, on the machine that makes it. Raises LookupError if the call fails."""
    must_exist = {"insert": False, "update": True, "delete": True}.get(call.kind)
    if must_exist not in (None, row is not None):
        raise LookupError(call)
    if call.kind == "delete":
        return None
    return edited(row if call.kind == "update" else {}, call.fields, call.gains)


def differences(old, new):
    values = {name: new.get(name, ABSENT) for name in old | new}
    return {name: value for name, value in values.items() if value != old.get(name, ABSENT)}


def patches_for(calls, found, *, bare, inserted):
    """The patches that a write's calls to one row send, if it found the row so.

    `inserted` is whether an undecided insert made that row.
    """
    inserted = inserted and found is not None
    checked = inserted or not bare
    patches, changed, row = [], set(), found
    for call in calls:
        old, row = row, after(row, call)
        if row is None:
            patches.append(Patch(call.place, "delete"))
            changed |= set(found) if inserted else set()
        elif call.kind == "put" and not checked:
            patches.append(Patch(call.place, "put", set=row))
        elif old is None:
            patches.append(Patch(call.place, "insert", set=row))
            changed |= set() if found is None else {*found, *row}
        elif fields := differences(old, row):
            added = [name for name in fields if not bare and MERGE.get(name) == "add"]
            add = {name: fields.pop(name) - (old.get(name) or 0) for name in added}
            patches.append(Patch(call.place, "update", set=fields, add=add))
            changed |= set(fields)

    if patches and checked:
        changed -= set(MERGE)
        if inserted:
            changed &= set(found)
        expect = {} if found is None else {name: found.get(name, ABSENT) for name in changed}
        patches[0] = replace(patches[0], checked=True, expect=expect)
    return patches


def forced(patches):
    return [
        Patch(each.place, "put" if each.kind == "insert" else each.kind, set=each.set, add=each.add)
        for each in patches
    ]
