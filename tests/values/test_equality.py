import copy
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings

import localsync
from localsync import deep_equals, track_changes
from tests.values import strategies
from tests.values.strategies import spelled

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
EQUAL_YET_DISTINCT = [
    (1, 1.0),
    (1, True),
    (0.0, -0.0),
    (b"a", bytearray(b"a")),
    ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    ({1: "a"}, {True: "a"}),
    ({1}, {1.0}),
    ({1}, frozenset({1})),
    (Decimal("1.0"), Decimal("1.00")),
    (NOON, NOON.astimezone(timezone(timedelta(hours=1)))),
    (NOON, NOON.astimezone(ZoneInfo("UTC"))),
    (datetime(2020, 1, 1), datetime(2020, 1, 1, fold=1)),
]


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)

    def method(self):
        pass


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


@dataclass
class Point:
    x: float
    note: str = field(default="", compare=False)


@pytest.mark.parametrize(("a", "b"), EQUAL_YET_DISTINCT, ids=repr)
async def test_only_strict_equality_tells_these_apart_and_drafts_use_it(a, b):
    for left, right in [(a, b), (b, a), ({"v": [(a,)]}, {"v": [(b,)]})]:
        assert deep_equals(left, right) is True
        assert deep_equals(left, right, strict=True) is False
        assert deep_equals(left, copy.deepcopy(left), strict=True) is True
    assert spelled(track_changes({"v": a}, lambda row: row.update(v=b))) == spelled({"v": b})
    rows = localsync.memory_collection("rows")
    await rows.put({"id": 1, "v": a})
    await rows.update(1, {"v": b})
    assert spelled(rows[1]["v"]) == spelled(b)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        *(lambda x: x, lambda x: [x], lambda x: {x}, lambda x: {x: 1}, lambda x: deque([x])),
        *(lambda x: Box(x=x), Slotted, Point, Decimal),
    ],
)
def test_nan_equals_nan_and_instances_compare_by_their_attributes(wrap, strict):
    assert deep_equals(wrap(float("nan")), wrap(float("nan")), strict=strict)
    assert not deep_equals(wrap(float("nan")), wrap(1.0), strict=strict)


@pytest.mark.parametrize("strict", [False, True])
def test_instances_without_attributes_compare_by_identity(strict):
    for make in (object, Box, lambda: lambda: 0):
        one = make()
        assert deep_equals([one], [one], strict=strict)
        assert not deep_equals(one, make(), strict=strict)
    assert not deep_equals(Box(x=1), Slotted(1), strict=strict)


def test_the_general_mode_is_pythons_equality():
    values = [value for pair in EQUAL_YET_DISTINCT for value in pair]
    values += [None, "a", [], (), {}, [1], (1,), deque([1]), {"a": None}, {"a": 1}, Decimal(1)]
    values += [OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), Counter(a=0), Counter()]
    values += [Point(1), Point(1, "noted"), Point(2), Box(x=1).method, Box(x=1).method]
    for a in values:
        for b in values:
            assert deep_equals(a, b) is (a == b), (a, b)


@settings(max_examples=80, deadline=None)
@given(strategies.values, strategies.values)
def test_the_strict_mode_is_what_a_reader_can_tell(a, b):
    assert deep_equals(a, copy.deepcopy(a), strict=True)
    assert deep_equals(a, b, strict=True) is (spelled(a) == spelled(b))


@pytest.mark.parametrize("strict", [False, True])
def test_cycles_and_shared_parts_end(strict):
    def tangle(leaf):
        value = innermost = [leaf]
        for _ in range(80):
            value = [value, value]
        innermost.insert(0, value)
        return value

    assert deep_equals(tangle(1), tangle(1), strict=strict)
    assert not deep_equals(tangle(1), tangle(2), strict=strict)
