"""A write as it travels to a server, a refusal of one, and what a patch does to a row."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from localsync._values.decimals import exact_sum
from localsync._values.missing import MISSING

Kind: TypeAlias = Literal["insert", "put", "update", "delete"]


@dataclass(frozen=True, kw_only=True)
class Patch:
    """What one call did to one row.

    A server first makes the checks of all a mutation's checked patches, and then applies all its
    patches in order. Checked or not, an insert needs its key to be free, and an update needs a row.

    Attributes:
        store: The name of the store.
        key: The key of the row.
        kind: "insert" makes the row. "put" makes it, or sets the fields that it has. "update" sets
            and adds to fields. "delete" removes the row, if there is one.
        checked: Whether the row must be as the write found it, before the mutation's first patch:
            absent for an insert, and otherwise there, with the values in `expect`. Of a mutation's
            patches to one row, only the first is checked.
        set: The new value of each field, or `MISSING` where it is deleted. For an insert or a put,
            the whole row with its key.
        add: The difference to add to each field. A null counts as 0.
        expect: The old value of each field that the mutation changes in this row, or `MISSING`
            where the row lacked it.
    """

    store: str
    key: Any
    kind: Kind
    checked: bool = False
    set: Mapping[str, Any] = field(default_factory=dict)
    add: Mapping[str, Any] = field(default_factory=dict)
    expect: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Mutation:
    """One write or transaction, which a server applies whole or not at all, and exactly once.

    Attributes:
        writer: Stands for the connection that made it. It is a secret: whoever knows it can
            suppress that connection's writes. It is left out of the `repr`.
        number: Rises within a writer, not always by one.
        id: A hash of those two, which is safe to log and can serve as an idempotency key.
        patches: In call order. There are none if the write was withdrawn.
        at: When it was made, by the machine's clock.
        version: `db.version` then.
        meta: What was given to `db.transaction` as `meta`, or None.
    """

    writer: str = field(repr=False)
    number: int
    id: str = field(init=False)
    patches: Sequence[Patch]
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    version: int = 0
    meta: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        both = f"{self.writer}:{self.number}".encode("utf-8", "surrogatepass")
        object.__setattr__(self, "id", hashlib.sha256(both).hexdigest()[:32])


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """Why a server rejected a mutation.

    Attributes:
        code: "conflict" (a field changed), "exists", "gone" (or out of sight), "forbidden",
            "invalid", "withdrawn", or a code of your own from `review`.
        message: For people to read.
        store: The store of the row at fault, where known.
        key: Its key, where known.
        fields: The fields at fault, where known.
    """

    code: str
    message: str
    store: str | None = None
    key: Any = None
    fields: Sequence[str] = ()


def is_addable(value: object) -> bool:
    """Whether differences of it add up exactly."""
    return type(value) is int or (type(value) is Decimal and value.is_finite())


def increased(old: Any, difference: Any) -> Any:
    """A field's value with a difference added. A null counts as 0.

    None if either is no number, or if the sum is too large for its type.
    """
    if old is None or old is MISSING:
        return difference
    if is_addable(old) and is_addable(difference):
        total = exact_sum(old, difference)
        return total if is_addable(total) else None
    if type(old) is not float or not (type(difference) is float or is_addable(difference)):
        return None
    try:
        real = old + float(difference)
    except OverflowError:
        return None
    return real if math.isfinite(real) or not math.isfinite(old) else None


def apply_patch(row: Mapping[str, Any] | None, patch: Patch) -> dict[str, Any] | None:
    """The row with a patch on top. None stands for no row.

    It checks nothing, and makes the best of a patch that a server would refuse: an update of no
    row gives none, an insert over a row acts as a put, and what cannot be `increased` stays.
    """
    if patch.kind == "delete" or (row is None and patch.kind == "update"):
        return None
    patched = dict(row or {})
    for name, value in patch.set.items():
        if value is MISSING:
            patched.pop(name, None)
        else:
            patched[name] = value
    for name, difference in patch.add.items():
        total = increased(patched.get(name), difference)
        if total is not None:
            patched[name] = total
    return patched
