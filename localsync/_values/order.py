"""The one definition of how values compare, for expressions, indexes and sorting alike.

Values compare as in Python, except that NaN equals itself and is above every number, aware
datetimes go by instant, and sets have no `<`. Sorting puts the kinds in the order of `Kind`.
"""

import math
from collections.abc import Callable, Hashable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Final, TypeAlias
from uuid import UUID

from localsync._values.decimals import ComparableDecimal
from localsync._values.missing import MISSING

SortKey: TypeAlias = tuple[int, Any]


class Kind:
    """Plain ints, since an enum's would slow every comparison."""

    NULL, NUMBER, NAN, STR, DATE, DATETIME, INSTANT, UUID = range(8)
    BYTES, TIME, ZONED_TIME, TIMEDELTA, LIST, TUPLE, DICT, SET, END = range(8, 17)


_NULL: Final = (Kind.NULL, 0)
_NAN: Final = (Kind.NAN, 0)
_UNORDERED = (Kind.NULL, Kind.DICT, Kind.SET)
_OWN_IDENTITY = frozenset({str, int, bool, type(None), bytes, date, timedelta, UUID})


def sort_key(value: Any) -> SortKey:
    """A hashable key that never fails to compare. Keys are equal exactly where values are."""
    if type(value) is int:
        return Kind.NUMBER, value
    if type(value) is str:
        return Kind.STR, value
    if value is None or value is MISSING:
        return _NULL
    if isinstance(value, float):
        return _NAN if math.isnan(value) else (Kind.NUMBER, value)
    if isinstance(value, Decimal):
        return _NAN if value.is_nan() else (Kind.NUMBER, ComparableDecimal(value))
    if isinstance(value, int):
        return Kind.NUMBER, value
    for cls, convert in _OTHERS:
        if isinstance(value, cls):
            return convert(value)
    raise TypeError(f"a {type(value).__name__} has no place in the order of stored values")


def compare(a: Any, b: Any) -> int | None:
    """-1, 0 or 1; None where `<` has no answer."""
    return _compare_keys(sort_key(a), sort_key(b))


def kinds_like(value: Any) -> range:
    """The kinds that `<` can compare with this value."""
    return _comparable(sort_key(value)[0])


def identity(value: Any) -> Any:
    """A hashable stand-in, equal exactly where values are. Most values are their own."""
    if type(value) in _OWN_IDENTITY:
        return value
    if value is MISSING:
        return None
    # Every NaN becomes the one `math.nan`, which a dict or a tuple finds by `is`.
    if isinstance(value, float):
        return math.nan if math.isnan(value) else value
    if isinstance(value, Decimal):
        return math.nan if value.is_nan() else ComparableDecimal(value)
    if isinstance(value, tuple):
        return tuple(map(identity, value))
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, datetime) and value.utcoffset() is None:
        return value
    return Frozen(value)


def identities(values: list[Any]) -> list[Any]:
    """The identity of each value. It may be the same list."""
    if _OWN_IDENTITY.issuperset(map(type, values)):
        return values
    return list(map(identity, values))


def thaw(key: Any) -> Any:
    """An identity as a user's value, as far as one can stand for it in a dict."""
    if type(key) is tuple:
        return tuple(map(thaw, key))
    if type(key) is ComparableDecimal:
        return Decimal(key)
    if type(key) is not Frozen:
        return key
    if isinstance(key.value, set | frozenset):
        return frozenset(thaw(identity(member)) for member in key.value)
    if isinstance(key.value, datetime):
        try:  # in their own zone, the two instants of a repeated hour are equal
            return key.value.astimezone(UTC)
        except OverflowError:
            return key
    return key.value if isinstance(key.value, Hashable) else key


class Frozen:
    """The identity of a container or an aware time."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.key = sort_key(value)
        self.value = value

    def __eq__(self, other: object) -> bool:
        try:
            return self.key == sort_key(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        kind, since_epoch = self.key
        if kind != Kind.INSTANT:
            return hash(self.key)
        try:  # as the datetime's, so that either finds the other in a dict
            return hash(_EPOCH.replace(tzinfo=UTC) + since_epoch)
        except OverflowError:
            return hash(self.key)

    def __repr__(self) -> str:
        return repr(self.value)


def _comparable(kind: int) -> range:
    if kind in (Kind.NUMBER, Kind.NAN):
        return range(Kind.NUMBER, Kind.NAN + 1)
    return range(0) if kind in _UNORDERED else range(kind, kind + 1)


def _compare_keys(a: SortKey, b: SortKey) -> int | None:
    kind = a[0]
    if b[0] not in _comparable(kind):
        return None
    if kind in (Kind.LIST, Kind.TUPLE):
        # As in Python, the first items that differ decide, and they may have no answer.
        for mine, theirs in zip(a[1], b[1], strict=False):
            if mine != theirs:
                return _compare_keys(mine, theirs)
    if a == b:
        return 0
    return -1 if a < b else 1


_EPOCH = datetime(1970, 1, 1)


def _datetime(value: datetime) -> SortKey:
    """By its distance from the epoch, since moving it to UTC overflows in the years 1 and 9999."""
    since = value.replace(tzinfo=None) - _EPOCH
    offset = value.utcoffset()
    return (Kind.DATETIME, since) if offset is None else (Kind.INSTANT, since - offset)


def _time(value: time) -> SortKey:
    since = datetime.combine(_EPOCH, value, None) - _EPOCH
    offset = value.utcoffset()
    return (Kind.TIME, since) if offset is None else (Kind.ZONED_TIME, since - offset)


def _dict(value: dict[Any, Any]) -> SortKey:
    pairs = zip(map(sort_key, value), map(sort_key, value.values()), strict=True)
    return Kind.DICT, tuple(sorted(pairs))  # the order of a dict is no part of its value


# A datetime is also a date, so it comes first.
_OTHERS: list[tuple[Any, Callable[[Any], SortKey]]] = [
    (tuple, lambda value: (Kind.TUPLE, tuple(map(sort_key, value)))),
    (UUID, lambda value: (Kind.UUID, value.int)),
    (datetime, _datetime),
    (date, lambda value: (Kind.DATE, value)),
    (list, lambda value: (Kind.LIST, tuple(map(sort_key, value)))),
    (dict, _dict),
    (Frozen, lambda value: value.key),
    (bytes | bytearray, lambda value: (Kind.BYTES, bytes(value))),
    (time, _time),
    (timedelta, lambda value: (Kind.TIMEDELTA, value)),
    (set | frozenset, lambda value: (Kind.SET, tuple(sorted(map(sort_key, value))))),
    (str, lambda value: (Kind.STR, value)),
]
