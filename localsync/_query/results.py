"""The end of a query: its current rows, and users' copies of them."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any
from uuid import UUID

from localsync._query.nodes import Row
from localsync._query.operators import Item
from localsync._values.bulk import collector_paused
from localsync._values.equality import deep_equals
from localsync._values.keys import Key
from localsync._values.order import sort_key
from localsync._values.plain import plain
from localsync._values.records import Damaged, Fields, Record

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})
_NATIVE = frozenset({str, int, UUID})


def in_order(items: Mapping[Key, Item]) -> list[Row]:
    """By rank. With no order asked for it is by key, so that no index or history shows in it."""
    _, any_rank = next(iter(items.values()), (None, None))
    if any_rank is not None:
        return [row for row, _ in sorted(items.values(), key=itemgetter(1))]
    return [items[key][0] for key in _sorted_keys(items)]


def _sorted_keys(items: Mapping[Key, Item]) -> list[Key]:
    """Python's own order is faster, but a group's key may hold a NaN, which it cannot place."""
    types = set(map(type, items))
    if types == {tuple}:
        types = set(map(type, chain.from_iterable(items)))
    if types <= _NATIVE:
        with suppress(TypeError):
            return sorted(items)
    return sorted(items, key=sort_key)


def hand_out_all(rows: list[Row], *, typed: bool) -> list[Any]:
    with collector_paused(len(rows), typed=typed):
        return list(map(hand_out, rows))


def hand_out(value: Any) -> Any:
    """A private copy, with stored rows in their schema's class."""
    kind = type(value)
    if kind is Fields:
        return value.codec.read(value.key, Record(value.text))
    if kind is dict:
        if _IMMUTABLE.issuperset(map(type, value.values())):
            return value.copy()
        return {k: v if type(v) in _IMMUTABLE else hand_out(v) for k, v in value.items()}
    if kind is list:
        return [v if type(v) in _IMMUTABLE else hand_out(v) for v in value]
    if kind is Damaged:
        raise value.error()
    return value if kind in _IMMUTABLE else copy.deepcopy(value)


def bare(value: Any) -> Any:
    """A private copy, with stored rows as plain dicts, as a collection's listeners get them."""
    if type(value) is Fields and value.codec.has_textual_fields:
        return plain(hand_out(value))  # queries see these as text, and so a secret uncovered
    if isinstance(value, dict):
        return {k: v if type(v) in _IMMUTABLE else bare(v) for k, v in value.items()}
    return copy.deepcopy(value)


def alike(a: Any, b: Any) -> bool:
    """Whether no reader could tell two results apart."""
    kind = type(a)
    if a is b:
        return True
    if kind is not type(b):
        return False
    if kind is str or kind is int:
        return bool(a == b)
    if kind is Fields and (a.text == b.text or a.codec.schema is None):
        return bool(a.text == b.text)
    if isinstance(a, dict):
        return alike([*a, *a.values()], [*b, *b.values()])
    if kind is list:
        return len(a) == len(b) and all(map(alike, a, b))
    return deep_equals(a, b, strict=True)
