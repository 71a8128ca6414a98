"""The end of a query: its current rows, and users' copies of them."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import Any
from uuid import UUID

from localsync._query.nodes import Row
from localsync._query.operators import Item
from localsync._query.pace import in_slices, in_sorted_slices
from localsync._values.bulk import collector_paused
from localsync._values.equality import deep_equals
from localsync._values.keys import Key
from localsync._values.order import sort_key
from localsync._values.plain import plain
from localsync._values.records import Damaged, Fields, Record

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})
_NATIVE = frozenset({str, int, UUID})
_SORTED_AT_ONCE = 2000
_HANDED_OUT_AT_ONCE = 100


def keys_in_order(items: Mapping[Key, Item]) -> list[Key]:
    """By rank. With no order asked for it is by key, so that no index or history shows in it."""
    if len(items) < 2:
        return list(items)
    return sorted(items, key=_order_of(items))


def in_order(items: Mapping[Key, Item]) -> list[Row]:
    return [items[key][0] for key in keys_in_order(items)]


async def in_order_by_slices(items: Mapping[Key, Item]) -> list[Row]:
    """`items` must not change meanwhile."""
    if len(items) <= _SORTED_AT_ONCE:
        return in_order(items)
    rows: list[Row] = []
    async for keys in in_sorted_slices(items, _order_of(items)):
        rows += [items[key][0] for key in keys]
    return rows


def _order_of(items: Mapping[Key, Item]) -> Callable[[Key], Any] | None:
    _, any_rank = next(iter(items.values()))
    if any_rank is not None:
        return lambda key: items[key][1]
    return order_of_keys(items)


def order_of_keys(keys: Collection[Key]) -> Callable[[Key], Any] | None:
    """None is Python's own order. It is faster, but cannot place a NaN, or a str among ints."""
    types = set(map(type, keys))
    if types == {tuple}:
        types = set(map(type, chain.from_iterable(keys)))
    return None if len(types) == 1 and types <= _NATIVE else sort_key


async def hand_out_by_slices(rows: list[Row], *, typed: bool) -> list[Any]:
    copies: list[Any] = []
    if rows and type(rows[0]) is dict and list in map(type, rows[0].values()):
        async for _ in in_slices(_hand_out_in_pieces(rows, copies)):
            pass
    elif len(rows) <= _HANDED_OUT_AT_ONCE:
        copies = hand_out_all(rows, typed=typed)
    else:
        async for some in in_slices(rows):
            copies += hand_out_all(some, typed=typed)
    return copies


def _hand_out_in_pieces(rows: list[Row], copies: list[Any]) -> Iterator[None]:
    """One for each row and each item of its lists, since `collect` can put a store in one row."""
    for row in rows:
        if type(row) is Damaged:
            raise row.error()
        lists = {name: value for name, value in row.items() if type(value) is list}
        own = hand_out(row | dict.fromkeys(lists))
        for name, values in lists.items():
            own[name] = []
            for value in values:
                own[name].append(hand_out(value))
                yield
        copies.append(own)
        yield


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
    if type(value) is list:  # `collect` puts rows in one
        return [v if type(v) in _IMMUTABLE else bare(v) for v in value]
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
