"""One equality walker, with a general mode and a strict one."""

import dataclasses
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from datetime import datetime, time
from decimal import Decimal
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

_SIMPLE = frozenset({str, int, bool, bytes, bytearray, UUID})
_BUILT_IN = frozenset({dict, list, tuple, set, frozenset})
_SEQUENCES = (list, tuple, deque)
_BY_ITEMS: set[object] = {kind.__eq__ for kind in (*_BUILT_IN, deque, OrderedDict)}


def deep_equals(a: object, b: object, *, strict: bool = False) -> bool:
    """Compare two values at every depth, cycles included.

    It is Python's `==`, with two exceptions. NaN equals NaN. Instances of one class with no
    `__eq__` compare by their attributes, or by identity if they have none.

    Args:
        a: Any value.
        b: The value to compare it with.
        strict: Also tell apart whatever a reader could, as an update does to find its changes:
            `1`, `1.0` and `True`; `0.0` and `-0.0`; `bytes` and `bytearray`; the order of a dict;
            `Decimal("1.0")` and `Decimal("1.00")`; one instant in two time zones.

    Returns:
        Whether they are equal.

    Example:
        ```python
        assert localsync.deep_equals({"v": [float("nan"), 1]}, {"v": [float("nan"), 1.0]})
        assert not localsync.deep_equals({"v": 1}, {"v": 1.0}, strict=True)
        ```
    """
    return Walker(strict).equal(a, b)


def attributes(instance: object) -> dict[str, Any]:
    """An instance's own attributes, in slots or not."""
    found = {}
    for cls in reversed(type(instance).__mro__):
        for name, member in vars(cls).items():
            is_slot = isinstance(member, MemberDescriptorType) and not name.startswith("__")
            if is_slot and hasattr(instance, name):  # a slot may be unset
                found[name] = getattr(instance, name)
    extra = getattr(instance, "__pydantic_extra__", None) or {}
    return found | getattr(instance, "__dict__", {}) | extra


class Walker:
    """One comparison. `copies` is the memo of the `deepcopy` that made the right side, if any."""

    def __init__(self, strict: bool, copies: Mapping[int, Any] | None = None) -> None:
        self._strict = strict
        self._copies = copies or {}
        self._assumed: dict[tuple[int, int], object] = {}

    def equal(self, a: Any, b: Any) -> bool:
        if a is b:
            return True
        kind = type(a)
        if kind is type(b):
            if kind in _SIMPLE:
                return bool(a == b)
            if kind in (list, dict) and _flat_and_equal(a, b):
                return True
        elif self._strict:
            return False
        if isinstance(a, float | Decimal | complex):
            if self._strict:  # the text shows a zero's sign and a Decimal's trailing zeros
                return repr(a) == repr(b)
            return _numbers_equal(a, b)
        if self._strict and isinstance(a, datetime | time):
            return _clock_face(a) == _clock_face(b)
        # A pair met before is equal, or is still being compared further out. Skipping it ends
        # cycles, and keeps shared parts from costing exponential time.
        pair = id(a), id(b)
        if pair in self._assumed:
            return True
        count = len(self._assumed)
        self._assumed[pair] = a, b  # held, to keep their ids
        if self._compound(a, b):
            return True
        while len(self._assumed) > count:  # these may have rested on this pair
            self._assumed.popitem()
        return False

    def _compound(self, a: Any, b: Any) -> bool:
        if self._strict:
            if not self._own_state(a, b):
                return False
        elif _overrides_eq(a) or _overrides_eq(b):
            return bool(a == b)
        if isinstance(a, dict) and isinstance(b, dict):
            both_ordered = isinstance(a, OrderedDict) and isinstance(b, OrderedDict)
            if self._strict or both_ordered:
                return self._in_order(a, b) and self._in_order(a.values(), b.values())
            return self._any_order(a, b)
        if isinstance(a, set | frozenset) and isinstance(b, set | frozenset):
            return self._any_order(dict.fromkeys(a), dict.fromkeys(b))
        if any(isinstance(a, kind) and isinstance(b, kind) for kind in _SEQUENCES):
            return self._in_order(a, b)
        if type(a) is not type(b):
            return _numbers_equal(a, b)
        return self._instances(a, b)

    def _instances(self, a: Any, b: Any) -> bool:
        """Compare two objects of one class, which is no container."""
        if isinstance(a, MethodType):
            return a == b or self._is_copy(a, b)
        if _is_record(a):
            if self._any_order(attributes(a), attributes(b)):
                return True
            return not self._strict and bool(a == b)  # its `__eq__` may leave fields out
        if defines_eq(a):
            return bool(a == b)
        if isinstance(a, type) or hasattr(a, "__code__"):  # classes and functions go by identity
            return False
        mine, theirs = attributes(a), attributes(b)
        if mine or theirs:
            return self._any_order(mine, theirs)
        return self._is_copy(a, b)

    def _is_copy(self, original: Any, other: Any) -> bool:
        """What goes by identity would otherwise count as changed in every draft."""
        return self._copies.get(id(original)) is other

    def _own_state(self, a: Any, b: Any) -> bool:
        """Compare the attributes that a class's own `__eq__` may overlook."""
        if type(a) in _BUILT_IN or not defines_eq(a) or _is_record(a):
            return True
        return self._any_order(_state(a), _state(b))

    def _in_order(self, a: Any, b: Any) -> bool:
        return len(a) == len(b) and all(map(self.equal, a, b))

    def _any_order(self, a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
        if len(a) != len(b):
            return False
        unmatched = {key: (key, value) for key, value in b.items()}
        for key, value in a.items():
            # A NaN or a plain instance is not found by its hash, so then any key may be the one.
            candidates: Iterable[tuple[Any, Any]] = unmatched.values()
            if key in unmatched:
                candidates = [unmatched[key]]
            for other_key, other in candidates:
                if self.equal(key, other_key) and self.equal(value, other):
                    del unmatched[other_key]
                    break
            else:
                return False
        return True


def _flat_and_equal(a: Any, b: Any) -> bool:
    """The shortcut for a list or a dict of simple values, as most in rows are."""
    if type(a) is dict:
        a, b = [*a, *a.values()], [*b, *b.values()]
    types = [*map(type, a)]
    if not _SIMPLE.issuperset(types):
        return False
    return types == [*map(type, b)] and bool(a == b)  # `==` alone would take True for 1


def defines_eq(value: object) -> bool:
    return type(value).__eq__ is not object.__eq__


def _overrides_eq(value: object) -> bool:
    """Whether it is a container with its own idea of equality, as a `Counter` is."""
    return isinstance(value, (*_BUILT_IN, deque)) and type(value).__eq__ not in _BY_ITEMS


def _state(value: object) -> dict[str, Any]:
    """Its attributes, less private slots: there a `Path`, for one, caches its text."""
    public = {name: item for name, item in attributes(value).items() if not name.startswith("_")}
    return public | getattr(value, "__dict__", {})


def _is_record(value: object) -> bool:
    """Whether the class's `__eq__` is a generated one, which compares fields."""
    return defines_eq(value) and (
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
    """All that a reader can see of a time. Its `==` sees only the instant."""
    zone = getattr(moment.tzinfo, "key", None)
    try:
        name = moment.tzname()
    except Exception:  # a `tzinfo` need not have names
        name = None
    return moment.replace(tzinfo=None), moment.fold, moment.utcoffset(), name, zone
