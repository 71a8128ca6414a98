"""One equality walker, with a general mode and a strict one."""

import dataclasses
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from datetime import datetime, time
from decimal import Decimal
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import msgspec

_SIMPLE = frozenset({str, int, bool, bytes, type(None)})
_SEQUENCES = (list, tuple, deque)


def deep_equals(a: object, b: object, *, strict: bool = False) -> bool:
    """Python's `==`, except that NaN equals NaN and plain instances compare by their attributes.

    `strict` also tells apart whatever a reader could: `1`, `1.0` and `True`; `0.0` and `-0.0`;
    the order of a dict; `Decimal("1.0")` and `Decimal("1.00")`; one instant in two time zones.
    """
    return Walker(strict).equal(a, b)


def attributes(instance: object) -> dict[str, Any]:
    """An instance's own attributes, in slots or not."""
    found = {
        name: getattr(instance, name)
        for cls in reversed(type(instance).__mro__)
        for name, member in vars(cls).items()
        if isinstance(member, MemberDescriptorType)
        and not name.startswith("__")
        and hasattr(instance, name)
    }
    extra = getattr(instance, "__pydantic_extra__", None) or {}
    return found | getattr(instance, "__dict__", {}) | extra


class Walker:
    """One comparison. `copies` is the memo of the `deepcopy` that made the right side, if any."""

    def __init__(self, strict: bool, copies: Mapping[int, Any] | None = None) -> None:
        self._strict = strict
        self._copies = copies or {}
        self._open: set[tuple[int, int]] = set()

    def equal(self, a: Any, b: Any) -> bool:
        if a is b:
            return True
        if type(a) is type(b):
            if type(a) in _SIMPLE:
                return bool(a == b)
        elif self._strict:
            return False
        if isinstance(a, float | Decimal | complex):
            return repr(a) == repr(b) if self._strict else _numbers_equal(a, b)
        if self._strict and isinstance(a, datetime | time):
            return _clock_face(a) == _clock_face(b)
        pair = id(a), id(b)
        if pair in self._open:  # a cycle: any difference is found on the way round
            return True
        self._open.add(pair)
        try:
            return self._compound(a, b)
        finally:
            self._open.remove(pair)

    def _compound(self, a: Any, b: Any) -> bool:
        if self._strict and not self._own_state(a, b):
            return False
        if isinstance(a, dict) and isinstance(b, dict):
            if self._strict or (isinstance(a, OrderedDict) and isinstance(b, OrderedDict)):
                return self._in_order(a, b) and self._in_order(a.values(), b.values())
            return self._any_order(a, b)
        if isinstance(a, set | frozenset) and isinstance(b, set | frozenset):
            return self._any_order(dict.fromkeys(a), dict.fromkeys(b))
        if any(isinstance(a, kind) and isinstance(b, kind) for kind in _SEQUENCES):
            return self._in_order(a, b)
        if type(a) is not type(b):
            return _numbers_equal(a, b)
        if isinstance(a, MethodType):
            return a.__func__ is b.__func__ and self.equal(a.__self__, b.__self__)
        if _is_record(a):
            return (not self._strict and a == b) or self._any_order(attributes(a), attributes(b))
        if _defines_eq(a):
            return bool(a == b)
        if isinstance(a, type) or hasattr(a, "__code__"):
            return False
        mine, theirs = attributes(a), attributes(b)
        return self._any_order(mine, theirs) if mine or theirs else self._copies.get(id(a)) is b

    def _own_state(self, a: Any, b: Any) -> bool:
        """Compare the attributes that a class's own `__eq__` may overlook."""
        if not _defines_eq(a) or _is_record(a) or not hasattr(a, "__dict__"):
            return True
        return self._any_order(vars(a), vars(b))

    def _in_order(self, a: Any, b: Any) -> bool:
        return len(a) == len(b) and all(map(self.equal, a, b))

    def _any_order(self, a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
        if len(a) != len(b):
            return False
        unmatched = {key: (key, value) for key, value in b.items()}
        for key, value in a.items():
            # A NaN or a plain instance is not found by its hash.
            candidates: Iterable[Any] = [unmatched[key]] if key in unmatched else unmatched.values()
            for other_key, other in candidates:
                if self.equal(key, other_key) and self.equal(value, other):
                    del unmatched[other_key]
                    break
            else:
                return False
        return True


def _defines_eq(value: object) -> bool:
    return type(value).__eq__ is not object.__eq__


def _is_record(value: object) -> bool:
    """Whether the class's `__eq__` is a generated one, which compares fields."""
    return _defines_eq(value) and (
        dataclasses.is_dataclass(value)
        or isinstance(value, msgspec.Struct | SimpleNamespace)
        or hasattr(type(value), "model_fields")
    )


def _numbers_equal(a: Any, b: Any) -> bool:
    if is_nan(a) or is_nan(b):
        return is_nan(a) and is_nan(b)
    return bool(a == b)


def is_nan(value: object) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    return isinstance(value, float | complex) and value != value


def _clock_face(moment: datetime | time) -> tuple[object, ...]:
    zone = getattr(moment.tzinfo, "key", None)
    return moment.replace(tzinfo=None), moment.fold, moment.utcoffset(), moment.tzname(), zone
