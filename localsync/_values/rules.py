"""The rules of a store, and what they make of one row. `_storage/rulebook.py` keeps them."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from localsync._values.codec import AWKWARD, TAG, Fault, decode, is_plain_name

Fields: TypeAlias = tuple[str, ...]
"""Those of one unique rule."""

UniqueArgument: TypeAlias = Sequence[str | tuple[str, ...]] | None
"""It must be a list. But to a type checker a `list[str]` is no list of these."""

LAST_TIME = 1e15
"""A number this far from 0 is no time. Below it, milliseconds fit SQLite's integers."""

_UNIQUE_TYPES = (str, int, UUID, date, type(None))
_WRAPPED_ROW = f'{{"{TAG}dict"'.encode()


class Rules(msgspec.Struct, frozen=True):
    unique: tuple[Fields, ...] = ()
    expires: str | None = None

    def __bool__(self) -> bool:
        return bool(self.unique) or self.expires is not None

    def covers(self, other: "Rules") -> bool:
        return other.expires in (None, self.expires) and not self._lacks(other)

    def plus(self, other: "Rules", store: str) -> "Rules":
        """Raises `ValueError` if the two expire by different fields."""
        if None not in (self.expires, other.expires) and self.expires != other.expires:
            raise ValueError(
                f"store {store!r} expires by {self.expires!r}, not {other.expires!r}; leave "
                "expires= out, or change it in an upgrade with `upgrade.set_rules`"
            )
        return Rules(self.unique + self._lacks(other), self.expires or other.expires)

    def _lacks(self, other: "Rules") -> tuple[Fields, ...]:
        """The order of a rule's fields does not make it another rule."""
        own = list(map(set, self.unique))
        return tuple(fields for fields in other.unique if set(fields) not in own)


NO_RULES = Rules()


def named_rules(unique: object, expires: object) -> Rules:
    """Check the arguments `unique=` and `expires=`."""
    if unique is not None and not isinstance(unique, list):
        raise TypeError(
            f'unique must be a list of rules, not {unique!r}: ["a", "b"] makes each field unique, '
            'and [("a", "b")] the pair'
        )
    rules = Rules((), None if expires is None else _field(expires, "expires"))
    for rule in unique or ():
        names = rule if isinstance(rule, tuple | list) else [rule]
        fields = tuple(_field(name, "unique") for name in names)
        if not fields or len(set(fields)) < len(fields):
            raise ValueError(f"a unique rule must name some fields, and none twice, not {rule!r}")
        rules = rules.plus(Rules((fields,)), "")
    return rules


def _field(name: object, option: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{option} takes the name of a field, as a str, not {name!r}")
    if not is_plain_name(name):
        raise ValueError(
            f"{option} cannot name the field {name!r}: SQLite cannot follow a name that is empty, "
            f"starts with {TAG!r}, or holds a double quote, a slash or a control character"
        )
    return str.__str__(name)


def spell(fields: Fields) -> str:
    """A unique rule, for a message."""
    return " and ".join(map(repr, fields))


def check_unique_values(rules: Rules, text: bytes) -> None:
    """Raises `Fault` for a row whose values cannot be compared."""
    row = decode(text)
    if type(row) is not dict:
        raise Fault("is not a JSON object")
    for fields in rules.unique:
        for name in fields:
            kind = type(row.get(name))
            if kind not in _UNIQUE_TYPES:
                wanted = "a str, an int, a UUID, a date or None"
                raise Fault(f"is unique, so it must be {wanted}, not {kind.__name__}", name)
    if text.startswith(_WRAPPED_ROW):  # its fields are stored as a list of pairs
        odd = next((name for name in row if _needs_wrapping(name)), None)
        if odd is not None:
            raise Fault("has a name that hides the row's unique fields from SQLite; rename it", odd)


def _needs_wrapping(name: object) -> bool:
    return not isinstance(name, str) or name.startswith(TAG) or bool(AWKWARD.search(name))


def unique_values(fields: Fields, row: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """None for a row that is exempt."""
    values = tuple(map(row.get, fields))
    return None if None in values else values


def expiry(field: str, text: bytes) -> float | None:
    """The Unix time at which a stored row is due. None if it stays, as a damaged one does."""
    try:
        row = decode(text)
        value: Any = row.get(field) if type(row) is dict else None
        if type(value) is datetime and value.tzinfo is not None:
            return value.timestamp()
    except (Fault, OverflowError):
        return None
    is_time = type(value) in (int, float) and abs(value) < LAST_TIME
    return value if is_time else None


def is_due(field: str, text: bytes, now: float) -> bool:
    due = expiry(field, text)
    return due is not None and due <= now
